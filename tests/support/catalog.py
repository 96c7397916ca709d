"""Every estimator. One that is listed here joins all the tests in common/."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

from flintml.classification import (
    DecisionTreeClassifier,
    GBTClassifier,
    LogisticRegression,
    RandomForestClassifier,
)
from flintml.clustering import DBSCAN, KMeans
from flintml.feature import PCA
from flintml.knn import ApproximateNearestNeighbors, NearestNeighbors
from flintml.regression import (
    DecisionTreeRegressor,
    GBTRegressor,
    LinearRegression,
    RandomForestRegressor,
)
from flintml.spark.backend import is_connect
from flintml.umap import UMAP
from tests.support.frames import frame, sample


@dataclass(frozen=True)
class Entry:
    kind: type
    params: dict
    numbers: Callable  # all that a model, ours or MLlib's, has learned
    output: str = "prediction"
    rounding: float = 0  # how far MLlib's outputs for the same model may be from ours
    follower: bool = False  # whether it shares all code for rows and files with another entry
    reads: int = 1  # how many times its report counts each row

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

    def assert_same_outputs(self, model, expected, df):
        found, wanted = self.outputs(model, df), self.outputs(expected, df)
        # Under Connect, NumPy adds up our products, and the JVM adds up MLlib's.
        rounding = BLAS if is_connect(df) else self.rounding
        np.testing.assert_allclose(found, wanted, rtol=0, atol=rounding)


class Deferring(Entry):
    """Its model reads the rows only when it is used, so here a fit includes one use."""

    def fit(self, df, features="features", **params):
        model = super().fit(df, features, **params)
        model.first_outputs = self.outputs(model, df)
        return model

    def outputs(self, model, df):
        """Sorted, since neither the rows' order nor made ids are the same from frame to frame."""
        found = model.kneighbors(df, False)[2] if self.takes("k") else model.transform(df)
        return np.array(sorted(row[self.output] for row in found.collect()))


def first_outputs(model):
    """A model that was loaded is used on the rows that all saved ones were fitted on."""
    if not hasattr(model, "first_outputs"):
        entry = next(entry for entry in NEIGHBORS if type(model).__name__ == f"{entry}Model")
        return entry.outputs(model, frame(SparkSession.active(), *sample()))
    return model.first_outputs


def splits_and_leaves(model):
    lines = model.toDebugString.partition("\n")[2]
    return np.array(re.findall(r"-?\d[\d.]*(?:E-?\d+)?", lines), float)


def with_votes(model):
    rows = map(Vectors.dense, sample(rows=8, num_features=model.numFeatures)[0])
    return np.hstack([splits_and_leaves(model), *map(model.predictRaw, rows)])


TREE = {"maxDepth": 3}
# Only features are drawn, since a bootstrap of repeated rows depends on their layout.
FOREST = {**TREE, "numTrees": 3, "bootstrap": False, "seed": 5}
GBT = {**TREE, "maxIter": 3}
BLAS = 1e-14  # MLlib adds up boosted trees with ddot, whose order depends on the CPU.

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
    Entry(RandomForestClassifier, FOREST, with_votes, "probability"),
    Entry(RandomForestRegressor, FOREST, splits_and_leaves, follower=True),
    Entry(DecisionTreeClassifier, TREE, with_votes, "probability", follower=True),
    Entry(DecisionTreeRegressor, TREE, splits_and_leaves, follower=True),
    Entry(GBTClassifier, GBT, splits_and_leaves, "probability", BLAS, follower=True),
    Entry(GBTRegressor, GBT, splits_and_leaves, rounding=BLAS, follower=True),
]
LEADERS = [entry for entry in ENTRIES if not entry.follower]

# MLlib has none of these.
NEIGHBORS = [
    Deferring(NearestNeighbors, {"k": 3}, first_outputs, "distances", reads=2),
    Deferring(
        ApproximateNearestNeighbors,
        {"k": 3, "algorithm": "ivfpq", "algoParams": {"nlist": 4}, "metric": "sqeuclidean"},
        first_outputs,
        "distances",
    ),
    Deferring(DBSCAN, {"eps": 4.5, "min_samples": 2}, first_outputs),
    Entry(
        UMAP,
        {
            "n_neighbors": 4,
            "n_epochs": 12,
            "init": "random",
            "random_state": 5,
            "labelCol": "label",
        },
        lambda model: model.embedding,
        "embedding",
    ),
]
