"""An ``except`` clause that catches pyspark's error catches ours, in either kind of session."""

import pickle

import numpy as np
import pytest
from pyspark import errors
from pyspark import ml as stock
from pyspark.ml.linalg import Vectors

import flintml
from flintml.errors import FlintError, InvalidDataError, InvalidParamError, ModelFileError
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.regression import LinearRegressionModel


@pytest.fixture(scope="module")
def taken(spark, tmp_path_factory):
    LinearRegressionModel(LinearRegressionPredictor(np.ones(1), 0.0)).save(
        path := tmp_path_factory.mktemp("a") / "model"
    )
    return str(path)


def rows(spark):
    return spark.createDataFrame([(Vectors.dense(1), 1.0, 1.0)], ["features", "label", "taken"])


def linear_model(ml, path):
    return ml.regression.LinearRegressionModel.load(path)


def save_again(ml, path):
    linear_model(ml, path).save(path)


FAULTS = {
    "missing model": lambda ml, path, _: linear_model(ml, f"{path}-absent"),
    "missing pipeline": lambda ml, path, _: ml.PipelineModel.load(f"{path}-absent"),
    "missing search": lambda ml, path, _: ml.tuning.CrossValidatorModel.load(f"{path}-absent"),
    "no model in the folder": lambda ml, path, _: linear_model(ml, f"{path}/data"),
    "another class": lambda ml, path, _: ml.clustering.KMeansModel.load(path),
    "taken path": lambda ml, path, _: save_again(ml, path),
    "missing label": lambda ml, _, df: ml.regression.LinearRegression(labelCol="x").fit(df),
    "bad param": lambda ml, _, df: ml.regression.LinearRegression(maxIter=-1).fit(df),
    "missing features": lambda ml, path, df: (
        linear_model(ml, path).setFeaturesCol("x").transform(df).schema
    ),
    "taken column": lambda ml, path, df: (
        linear_model(ml, path).setPredictionCol("taken").transform(df).schema
    ),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_our_error_has_the_public_types_of_pysparks(spark, taken, fault):
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        fault(stock, taken, rows(spark))
    with pytest.raises(Exception) as ours:  # noqa: PT011
        fault(flintml, taken, rows(spark))
    # The captured classes are private. Scripts get their base classes from pyspark.errors.
    public = [kind for kind in type(theirs.value).__mro__ if "captured" not in kind.__module__]
    assert [kind for kind in public if not isinstance(ours.value, kind)] == [], repr(theirs.value)
    if isinstance(ours.value, FlintError):
        assert str(pickle.loads(pickle.dumps(ours.value))) == str(ours.value)


def test_ours_stay_ours(spark, taken):
    wanted = {"another class": ModelFileError, "missing label": InvalidDataError}
    for name, kind in (wanted | {"bad param": InvalidParamError}).items():
        with pytest.raises(kind):
            FAULTS[name](flintml, taken, rows(spark))


def test_only_a_missing_model_passes_for_one(spark, taken, tmp_path):
    with pytest.raises(errors.AnalysisException, match="Path does not exist") as raised:
        LinearRegressionModel.load(tmp_path / "model")
    assert raised.value.getErrorClass() == "PATH_NOT_FOUND"
    with pytest.raises(ModelFileError, match="unknown") as raised:
        LinearRegressionModel.load("unknown:///model")
    assert not isinstance(raised.value, errors.AnalysisException)


@pytest.mark.classic
def test_a_missing_path_has_the_type_that_pysparks_traceback_names(taken):
    with pytest.raises(errors.exceptions.captured.AnalysisException, match="absent"):
        linear_model(flintml, f"{taken}-absent")
