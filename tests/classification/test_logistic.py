"""Logistic regression's classes, thresholds and bounds."""

import functools

import numpy as np
import pytest
from pyspark.ml.linalg import DenseVector, SparseMatrix, SparseVector, Vectors

from flintml.classification import LogisticRegression, LogisticRegressionModel
from flintml.errors import FlintError, InvalidDataError
from flintml.predictors.linear import LogisticPredictor
from tests.support.frames import frame, sample


@pytest.fixture(scope="module")
def stock_logistic(real_data):
    estimator = LogisticRegression._stock_class(regParam=0.1, tol=1e-10)
    return functools.cache(lambda data: estimator.fit(real_data(data).coalesce(1)))


@pytest.mark.slow
def test_classes_count_from_zero_as_in_mllib(spark):
    x, y = sample(classes=3)
    df = frame(spark, x, np.choose(y.astype(int), [0, 2, 5]))
    kinds = LogisticRegression, LogisticRegression._stock_class
    models = [kind(regParam=0.1, tol=1e-9).fit(df) for kind in kinds]
    assert [model.numClasses for model in models] == [6, 6]
    ours, theirs = ([row.probability for row in m.transform(df).collect()] for m in models)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("label", [-1, 0.5])
def test_a_label_that_is_no_class(spark, label):
    with pytest.raises(InvalidDataError, match=f"'label' holds {label}.*StringIndexer"):
        LogisticRegression().fit(frame(spark, np.eye(3), [label, 0, 2]))


def test_label_metadata_gives_the_class_count(spark):
    metadata = {"ml_attr": {"type": "nominal", "vals": ["a", "b", "c", "d"]}}
    df = frame(spark, *sample()).withMetadata("label", metadata)
    assert LogisticRegression().fit(df).numClasses == 4


@pytest.mark.parametrize(
    ("data", "params"),
    [
        ("breast_cancer", {"threshold": 0.9}),
        ("breast_cancer", {"thresholds": [0.8, 0.1]}),
        ("iris", {"thresholds": [0.1, 0.8, 0.1]}),
    ],
)
def test_thresholds_move_predictions_as_in_mllib(real_data, stock_logistic, data, params):
    df = real_data(data)
    model = LogisticRegression(regParam=0.1, **params).fit(df)
    stock = stock_logistic(data).copy()._set(**params)
    rows = model.transform(df).collect()
    predictions = [row.prediction for row in rows]
    assert predictions == [row.prediction for row in stock.transform(df).collect()]
    assert predictions == [model.predict(row.features) for row in rows]
    assert predictions != [row.probability.argmax() for row in rows]
    np.testing.assert_allclose(model.predictRaw(rows[0].features), rows[0].rawPrediction)
    np.testing.assert_allclose(model.predictProbability(rows[0].features), rows[0].probability)


def test_thresholds_that_disagree_are_refused_where_they_are_set():
    with pytest.raises(ValueError, match="inconsistent values"):
        LogisticRegression(threshold=0.42, thresholds=[0.5, 0.5])
    with pytest.raises(ValueError, match="inconsistent values"):
        LogisticRegression(threshold=0.42).setParams(thresholds=[0.5, 0.5])


def test_a_multinomial_model_has_no_single_intercept(real_data):
    with pytest.raises(FlintError, match="interceptVector"):
        _ = LogisticRegression(maxIter=2).fit(real_data("iris")).intercept


def test_bounds_hold_and_survive_files(real_data, tmp_path):
    bounds = {
        "lowerBoundsOnCoefficients": SparseMatrix(3, 4, [0, 0, 0, 1, 1], [0], [-np.inf]),
        "upperBoundsOnIntercepts": DenseVector([np.inf, -50, 3]),
        "lowerBoundsOnIntercepts": DenseVector([1, -np.inf, 2]),
    }
    df = real_data("iris")
    model = LogisticRegression(regParam=0.1, **bounds).fit(df)
    assert np.argwhere(model.coefficientMatrix.toArray() < 0).tolist() == [[0, 2]]
    assert model.interceptVector[1] == -50
    model.write().overwrite().save(str(tmp_path))
    loaded = type(model).load(str(tmp_path))
    for name, given in bounds.items():
        np.testing.assert_array_equal(loaded.getOrDefault(name).toArray(), given.toArray())
    assert loaded.transform(df).first() == model.transform(df).first()


def test_a_million_hashed_features(spark):
    x, y = sample()
    num_features, columns = 1 << 20, np.array([3, 70_000, 500_000, (1 << 20) - 1])
    wide = frame(spark, x, y, vectors=[lambda row: SparseVector(num_features, columns, row)])
    model, expected = (
        LogisticRegression(regParam=0.1).fit(df) for df in (wide, frame(spark, x, y))
    )
    assert model.coefficients.indices.tolist() == columns.tolist()
    np.testing.assert_allclose(model.coefficients.values, expected.coefficients, rtol=1e-4)


def test_two_infinite_margins_give_one_certain_class():
    model = LogisticRegressionModel(
        LogisticPredictor(np.zeros((3, 1)), np.array([0, np.inf, np.inf]), 3, True)
    )
    assert model.predictProbability(Vectors.dense(1)).tolist() == [0, 1, 0]
    assert model.predict(Vectors.dense(1)) == 1
