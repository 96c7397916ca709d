"""Params that are out of range, that conflict, or that have no effect."""

import pytest
from pyspark.errors import IllegalArgumentException
from pyspark.ml.linalg import DenseMatrix, DenseVector

from flintml.classification import LogisticRegression
from flintml.clustering import KMeans
from flintml.errors import InvalidParamError
from flintml.regression import LinearRegression


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (KMeans, "k", 1),
        (KMeans, "initMode", "best"),
        (KMeans, "distanceMeasure", "manhattan"),
        (KMeans, "tol", -1.0),
        (LinearRegression, "loss", "hinge"),
        (LinearRegression, "epsilon", 1.0),
        (LinearRegression, "regParam", float("nan")),
        (LinearRegression, "elasticNetParam", 1.5),
        (LogisticRegression, "lowerBoundsOnCoefficients", DenseMatrix(1, 4, [0, 0, 0, 0])),
        (LogisticRegression, "family", "poisson"),
        (LogisticRegression, "thresholds", [0.5, 0.5]),
    ],
)
def test_a_param_that_cannot_be_honoured_is_refused(real_data, kind, name, value):
    with pytest.raises(InvalidParamError, match=name):
        kind(**{name: value}).fit(real_data("iris"))


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        (LinearRegression, {"loss": "huber", "solver": "normal"}, "solver cannot"),
        (LinearRegression, {"loss": "huber", "elasticNetParam": 0.1}, "elasticNetParam must be 0"),
        (
            LogisticRegression,
            {"upperBoundsOnIntercepts": DenseVector([1, 1, 1]), "elasticNetParam": 0.1},
            "elasticNetParam must be 0",
        ),
        (
            LogisticRegression,
            {"upperBoundsOnIntercepts": DenseVector([1, 1, 1]), "fitIntercept": False},
            "upperBoundsOnIntercepts must be unset",
        ),
    ],
)
def test_params_that_exclude_each_other_are_refused_as_in_mllib(real_data, kind, params, message):
    with pytest.raises(InvalidParamError, match=message):
        kind(**params).fit(real_data("iris"))
    with pytest.raises(IllegalArgumentException):
        kind._stock_class(**params).fit(real_data("iris"))


def test_a_param_that_only_tunes_mllib_warns(real_data):
    with pytest.warns(UserWarning, match="aggregationDepth has no effect") as caught:
        LinearRegression(aggregationDepth=4).fit(real_data("iris"))
    assert __file__ in [warning.filename for warning in caught]
