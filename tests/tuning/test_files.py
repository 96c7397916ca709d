"""Saving and loading validators and their models."""

import json

import numpy as np
import pytest
from pyspark.ml import Pipeline, Transformer, evaluation, feature
from pyspark.ml import classification as stock_classification
from pyspark.ml import tuning as stock
from pyspark.ml.linalg import DenseMatrix
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable

from flintml import tuning
from flintml.classification import LogisticRegression, RandomForestClassifier
from flintml.errors import InvalidParamError, ModelFileError
from flintml.spark.backend import is_connect
from tests.tuning.grids import grid_of, tuner


def saved_class(path):
    (part,) = path.glob("metadata/part-*")
    return json.loads(part.read_text())["class"]


def scores(model, table):
    return [row.probability[1] for row in model.transform(table).head(5)]


def area():
    return evaluation.BinaryClassificationEvaluator()


@pytest.fixture(scope="module")
def tuned(table):
    last = LogisticRegression(featuresCol="joined", num_workers=1)
    stages = [feature.VectorAssembler(inputCols=["v", "features"], outputCol="joined"), last]
    grid = [{last.regParam: 1, last.verbose: False}, {last.regParam: 0.01, last.verbose: False}]
    arguments = Pipeline(stages=stages), grid, area()
    return tuner(tuning.CrossValidator, *arguments, numFolds=2).fit(table)


def test_a_model_comes_back_as_ours_and_as_stock(spark, table, tuned, tmp_path):
    tuned.write().overwrite().save(str(tmp_path))
    loaded = tuning.CrossValidatorModel.load(tmp_path)
    assert type(loaded) is tuning.CrossValidatorModel and loaded.uid == tuned.uid
    for name in ("avgMetrics", "stdMetrics", "tuning_report"):
        assert getattr(loaded, name) == getattr(tuned, name)
    assert loaded.getEstimatorParamMaps() == tuned.getEstimatorParamMaps()
    assert (loaded.getNumFolds(), loaded.getSeed()) == (2, 7)
    last = loaded.getEstimator().getStages()[-1]
    assert type(last) is LogisticRegression and last.getNumWorkers() == 1
    assert loaded.bestModel.stages[-1].fit_report == tuned.bestModel.stages[-1].fit_report

    classes = [json.loads(part.read_text())["class"] for part in tmp_path.rglob("metadata/part-*")]
    assert all(name.startswith("org.apache.spark.ml.") for name in classes)
    if not is_connect(spark):
        in_scala = spark._jvm.org.apache.spark.ml.tuning.CrossValidatorModel.load(str(tmp_path))
        assert list(in_scala.avgMetrics()) == tuned.avgMetrics
    in_python = stock.CrossValidatorModel.load(str(tmp_path))
    assert type(in_python.getEstimator().getStages()[-1]) is stock_classification.LogisticRegression
    assert scores(loaded, table) == scores(tuned, table)
    # Under Spark Connect ours scores in NumPy, which may differ from the JVM in the last bit.
    np.testing.assert_array_max_ulp(scores(in_python, table), scores(tuned, table), 4)


def test_what_cannot_be_saved_or_loaded_says_why(tuned, tmp_path):
    with pytest.raises(ModelFileError, match="already exists"):
        tuned.save(str(tmp_path))
    with pytest.raises(InvalidParamError, match="no sub-models"):
        tuned.write().option("persistSubModels", True).save(str(tmp_path / "a"))
    estimator = LogisticRegression()
    validator = tuner(tuning.CrossValidator, estimator, [{}], area())
    validator.save(str(tmp_path / "a"))
    with pytest.raises(ModelFileError, match=r"it holds a flintml\.tuning\.CrossValidator"):
        tuning.TrainValidationSplit.load(tmp_path / "a")
    validator.setEstimatorParamMaps(grid_of(LogisticRegression(), regParam=[1]))
    with pytest.raises(InvalidParamError, match="not being tuned"):
        validator.write().overwrite().save(str(tmp_path / "a"))
    assert tuning.CrossValidator.load(tmp_path / "a").getEstimatorParamMaps() == [{}]


def test_a_validator_comes_back_with_its_grid(tmp_path):
    estimator = LogisticRegression(featuresCols=["v", "w"])
    grid = grid_of(estimator, upperBoundsOnCoefficients=[DenseMatrix(1, 2, [0, np.inf])])
    validator = tuner(tuning.TrainValidationSplit, estimator, grid, area(), trainRatio=0.6)
    validator.setParallelism(3).save(str(tmp_path / "a"))
    loaded = tuning.TrainValidationSplit.load(tmp_path / "a").copy()
    assert type(loaded) is tuning.TrainValidationSplit and loaded.getEstimatorParamMaps() == grid
    assert (loaded.getTrainRatio(), loaded.getParallelism()) == (0.6, 3)
    assert loaded.getEstimator().getFeaturesCols() == ["v", "w"]


def test_sub_models_keep_their_folds(table, tmp_path):
    estimator = RandomForestClassifier(numTrees=2, featuresCols=["v", "target"])
    arguments = estimator, grid_of(estimator, maxDepth=[1, 2]), area()
    model = tuner(tuning.CrossValidator, *arguments, numFolds=2, collectSubModels=True).fit(table)
    model.save(str(tmp_path / "a"))
    assert saved_class(tmp_path / "a") == "flintml.tuning.CrossValidatorModel"
    loaded = tuning.CrossValidatorModel.load(tmp_path / "a").copy()
    ours, theirs = (
        [[str(sub.featureImportances) for sub in fold] for fold in own.subModels]
        for own in (model, loaded)
    )
    assert ours == theirs and ours[0] != ours[1]
    model.write().option("persistSubModels", "false").save(str(tmp_path / "b"))
    assert not (tmp_path / "b" / "subModels").exists()


def test_what_a_stock_validator_saves_of_our_estimator_loads_as_either(table, tmp_path):
    estimator = LogisticRegression()
    arguments = estimator, grid_of(estimator, regParam=[0.1]), area()
    model = tuner(stock.TrainValidationSplit, *arguments).fit(table)
    model.save(str(tmp_path / "a"))
    loaded = tuning.TrainValidationSplitModel.load(str(tmp_path / "a"))
    assert type(loaded) is tuning.TrainValidationSplitModel and loaded.tuning_report is None
    assert type(loaded.getEstimator()) is LogisticRegression
    assert loaded.validationMetrics == model.validationMetrics
    np.testing.assert_array_max_ulp(scores(loaded, table), scores(model, table), 4)


class Same(Transformer, DefaultParamsReadable, DefaultParamsWritable):
    def _transform(self, dataset):
        return dataset


@pytest.mark.slow
def test_stock_pyspark_loads_a_model_with_python_stages(table, tmp_path):
    last = stock_classification.OneVsRest()
    grid = grid_of(last, classifier=[stock_classification.LogisticRegression(maxIter=2)])
    last.setClassifier(stock_classification.LogisticRegression())
    grid[0][last.parallelism] = 2
    arguments = (
        Pipeline(stages=[Same(), last]),
        grid,
        evaluation.MulticlassClassificationEvaluator(),
    )
    model = tuner(tuning.TrainValidationSplit, *arguments).fit(table)
    model.save(str(tmp_path / "a"))
    assert saved_class(tmp_path / "a") == "pyspark.ml.tuning.TrainValidationSplitModel"
    for module in (stock, tuning):
        (point,) = module.TrainValidationSplitModel.load(
            str(tmp_path / "a")
        ).getEstimatorParamMaps()
        assert point[last.classifier].getMaxIter() == point[last.parallelism] == 2
