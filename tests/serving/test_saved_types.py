"""A flintml PipelineModel keeps the types of the columns that it was fitted on."""

import json
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark import ml as stock
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler

import flintml
from flintml.regression import LinearRegression
from flintml.tuning import TrainValidationSplit
from tests.serving.comparing import V1, plain

SAVED = V1 / "PipelineModel"
SCHEMA = "age int, income double, price decimal(5,1), ratio float"
# In the fit, the first three had the mean 1.25, and the ratios were 0.1 and 0.7.
ROWS = [
    {"age": None, "income": None, "price": None, "ratio": float(np.float32(0.1))},
    {"age": 2, "income": 2.0, "price": Decimal("2.0"), "ratio": None},
]
FEATURES = [[1, 1.25, 1.3, 0], [2, 2, 2, 2]]


def test_the_saved_pipeline_opens_without_spark():
    found = flintml.load_local(SAVED / "model").transform(ROWS)
    assert found["features"].tolist() == FEATURES
    assert_allclose(found["prediction"], json.loads((SAVED / "numbers.json").read_text()), 1e-13)


def test_given_types_take_the_place_of_saved_ones():
    found = flintml.load_local(SAVED / "model", {"AGE": "double"}).transform(ROWS)
    assert found["features"][0].tolist() == [1.25, 1.25, 1.3, 0]


@pytest.mark.parametrize(
    "kind",
    [flintml.PipelineModel, pytest.param(stock.PipelineModel, marks=pytest.mark.classic)],
    ids=["flintml", "stock"],
)
def test_the_saved_pipeline_opens_in_spark(spark, kind):
    rows = kind.load(str(SAVED / "model")).transform(spark.createDataFrame(ROWS, SCHEMA)).collect()
    assert plain([row.features for row in rows]).tolist() == FEATURES
    expected = json.loads((SAVED / "numbers.json").read_text())
    assert_allclose([row.prediction for row in rows], expected, 1e-13)


def test_the_types_outlast_a_load_a_copy_and_an_outer_pipeline(spark, tmp_path):
    model = flintml.PipelineModel.load(str(SAVED / "model")).copy()
    flintml.PipelineModel([model]).save(str(tmp_path / "again"))
    assert flintml.load_local(tmp_path / "again").transform(ROWS)["features"].tolist() == FEATURES


@pytest.mark.slow
def test_the_best_model_of_a_search_has_the_types_of_a_structs_fields(spark, tmp_path):
    df = spark.range(40, numPartitions=1).selectExpr(
        "named_struct('x', float(id / 10)) as s", "double(id) as label"
    )
    linear = LinearRegression(num_workers=1)
    assemble = VectorAssembler(inputCols=["s.x"], outputCol="features")
    search = TrainValidationSplit(
        estimator=flintml.Pipeline(stages=[assemble, linear]),
        estimatorParamMaps=[{linear.regParam: 0.0}, {linear.regParam: 9.0}],
        evaluator=RegressionEvaluator(),
    )
    search.fit(df).save(str(tmp_path / "model"))
    found = flintml.load_local(tmp_path / "model").transform([{"s": {"x": 0.1}}])
    assert found["features"].tolist() == [[float(np.float32(0.1))]]
