"""``flintml.Pipeline`` and ``PipelineModel``, in either kind of session."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from pyspark import ml as stock
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable

import flintml
from flintml import Pipeline, PipelineModel
from flintml.classification import LogisticRegression, LogisticRegressionModel
from flintml.errors import InvalidParamError, ModelFileError
from flintml.feature import StandardScaler, StandardScalerModel
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.regression import LinearRegressionModel
from flintml.spark.backend import is_connect
from tests.support.frames import frame, sample


class Custom(stock.Transformer, DefaultParamsReadable, DefaultParamsWritable):
    """Its save fails once it has been saved ``saves_left`` times."""

    saves_left = 99

    def _transform(self, dataset):
        return dataset

    def write(self):
        self.saves_left -= 1
        if self.saves_left < 0:
            raise OSError("No space left on device")
        return super().write()


class OpensItsPath(Custom):
    """As many custom stages do, it takes its folder for a local one."""

    def write(self):
        writer = super().write()
        save = writer.save
        writer.save = lambda path: (save(path), Path(path, "note").write_text(self.note))
        return writer

    @classmethod
    def load(cls, path):
        stage = super().load(path)
        stage.note = Path(path, "note").read_text()
        return stage


def linear(intercept):
    return LinearRegressionModel(LinearRegressionPredictor(np.ones(2), float(intercept)))


def classes(path):
    return {json.loads(part.read_text())["class"] for part in path.rglob("metadata/part-*")}


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, *sample(), sizes=[25, 35])


@pytest.fixture(scope="module")
def pipeline(spark):
    inner = Pipeline(stages=[LogisticRegression(featuresCol="scaled", regParam=0.1, num_workers=1)])
    return Pipeline(stages=[StandardScaler(inputCol="features", outputCol="scaled"), inner])


@pytest.fixture(scope="module")
def fitted(pipeline, df):
    return pipeline.fit(df)


def test_a_model_comes_back_as_ours_and_as_stock(spark, fitted, df, tmp_path):
    assert type(fitted) is type(fitted.copy()) is PipelineModel
    fitted.save(tmp_path / "a [b]")
    loaded = PipelineModel.load(tmp_path / "a [b]")
    scaler, inner = loaded.stages
    assert (type(loaded), type(scaler)) == (PipelineModel, StandardScalerModel)
    assert (type(inner), type(inner.stages[0])) == (PipelineModel, LogisticRegressionModel)
    assert (loaded.uid, inner.uid) == (fitted.uid, fitted.stages[1].uid)
    assert inner.stages[0].fit_report == fitted.stages[1].stages[0].fit_report
    assert loaded.transform(df).collect() == fitted.transform(df).collect()

    path = (tmp_path / "a [b]").rename(tmp_path / "plain")  # The stock reader takes a pattern.
    assert flintml.read_metadata(path)["flintmlVersion"] == flintml.__version__
    assert all(name.startswith("org.apache.spark.ml.") for name in classes(path))
    last = stock.PipelineModel.load(str(path)).stages[1].stages[0]
    assert last.coefficients == inner.stages[0].coefficients
    if not is_connect(spark):
        assert spark._jvm.org.apache.spark.ml.PipelineModel.load(str(path)).uid() == fitted.uid


def test_what_stock_spark_saved_comes_back_as_ours(spark, tmp_path):
    stock.PipelineModel([Custom(), stock.PipelineModel([linear(1)])]).save(str(tmp_path / "a"))
    custom, inner = PipelineModel.load(tmp_path / "a").stages
    assert (type(custom), type(inner)) == (Custom, PipelineModel)
    assert type(inner.stages[0]) is LinearRegressionModel


def test_a_custom_stage_gets_a_path_of_the_form_that_the_user_gave(spark, tmp_path):
    stage = OpensItsPath()
    stage.note = "kept"
    PipelineModel([stage]).save(tmp_path / "a")
    assert PipelineModel.load(tmp_path / "a").stages[0].note == "kept"


def test_an_unfitted_pipeline_comes_back_as_ours_and_as_stock(pipeline, tmp_path):
    pipeline.save(tmp_path / "a")
    last = Pipeline.load(tmp_path / "a").getStages()[1].getStages()[0]
    assert (type(last), last.getNumWorkers()) == (LogisticRegression, 1)
    last = stock.Pipeline.load(str(tmp_path / "a")).getStages()[1].getStages()[0]
    assert (type(last), last.getRegParam()) == (stock.classification.LogisticRegression, 0.1)
    with pytest.raises(ModelFileError, match=r"it holds a org\.apache\.spark\.ml\.Pipeline,"):
        PipelineModel.load(tmp_path / "a")


@pytest.mark.filterwarnings("ignore:The last save")
def test_a_failed_overwrite_leaves_the_old_model(spark, tmp_path):
    path, custom = tmp_path / "model", Custom()
    PipelineModel([linear(1)]).save(path)
    custom.saves_left = 0
    with pytest.raises(ModelFileError, match=f"Cannot write {path}: No space left"):
        PipelineModel([linear(2), custom]).write().overwrite().save(path)
    assert PipelineModel.load(path).stages[0].intercept == 1
    assert os.listdir(tmp_path) == ["model"]

    if is_connect(spark):  # It is written twice, and the first is read if the second fails.
        custom.saves_left = 1
        with pytest.raises(ModelFileError, match="No space left"):
            PipelineModel([linear(3), custom]).write().overwrite().save(path)
        assert PipelineModel.load(path).stages[0].intercept == 3
    PipelineModel([linear(4)]).write().overwrite().save(path)
    assert [stage.intercept for stage in PipelineModel.load(path).stages] == [4]
    assert os.listdir(tmp_path) == ["model"]


def test_what_cannot_be_saved_is_refused_before_anything_is_written(spark, tmp_path):
    class Unwritable(stock.Transformer):
        _transform = None

    with pytest.raises(InvalidParamError, match="not writable"):
        PipelineModel([linear(1), Unwritable()]).save(tmp_path / "a")
    assert os.listdir(tmp_path) == []


def test_a_writers_options_cost_no_model(spark, tmp_path):
    with pytest.warns(UserWarning, match=r"no use for \['a'\]"):
        PipelineModel([]).write().option("a", "b").save(tmp_path / "with options")
    assert PipelineModel.load(tmp_path / "with options").stages == []
