"""Every estimator. One that is listed here joins all the tests in common/."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flintml.classification import LogisticRegression
from flintml.clustering import KMeans
from flintml.feature import PCA
from flintml.regression import LinearRegression


@dataclass(frozen=True)
class Entry:
    kind: type
    params: dict
    numbers: Callable  # all that a model, ours or MLlib's, has learned
    output: str = "prediction"

    def __str__(self):
        return self.kind.__name__

    def takes(self, param):
        return hasattr(self.kind, param)

    def make(self, features="features", **params):
        return self.kind(**{**self.params, self.kind._features_param: features, **params})

    def make_stock(self):
        return self.kind._stock_class(**self.params, **{self.kind._features_param: "features"})

    def fit(self, df, features="features", **params):
        return self.make(features, **params).fit(df)

    def assert_same(self, model, expected, tolerance=1e-9):
        wanted = self.numbers(expected)
        assert np.abs(wanted).max() > 0
        np.testing.assert_allclose(self.numbers(model), wanted, tolerance, tolerance)

    def outputs(self, model, df):
        return np.array([row[self.output] for row in model.transform(df).collect()])


ENTRIES = [
    Entry(KMeans, {"k": 3, "seed": 5}, lambda model: np.array(model.clusterCenters())),
    Entry(
        PCA,
        {"k": 2, "outputCol": "projected"},
        lambda model: np.vstack([model.pc.toArray(), model.explainedVariance.toArray()]),
        output="projected",
    ),
    Entry(
        LinearRegression,
        {"regParam": 0.01, "elasticNetParam": 0.5},
        lambda model: np.append(model.coefficients.toArray(), model.intercept),
    ),
    Entry(
        LogisticRegression,
        {"regParam": 0.01},
        lambda model: np.c_[model.coefficientMatrix.toArray(), model.interceptVector.toArray()],
        output="probability",
    ),
]
