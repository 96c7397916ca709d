"""A small table with categories, and ways to compare trees with MLlib's."""

import re

import numpy as np
from pyspark.ml.linalg import Vectors
from pyspark.sql.types import StructType

from flintml.classification import DecisionTreeClassifier, GBTClassifier, RandomForestClassifier
from flintml.regression import DecisionTreeRegressor, GBTRegressor, RandomForestRegressor
from tests.support.catalog import splits_and_leaves
from tests.support.frames import SCHEMA, from_partitions, sparse

CLASSIFIERS = DecisionTreeClassifier, RandomForestClassifier, GBTClassifier
KINDS = (*CLASSIFIERS, DecisionTreeRegressor, RandomForestRegressor, GBTRegressor)

# With three classes MLlib tries all subsets of feature 3's categories, and sorts feature 4's.
CATEGORIES = {
    "ml_attr": {
        "num_attrs": 6,
        "attrs": {
            "numeric": [{"idx": 0}, {"idx": 1}, {"idx": 2}],
            "nominal": [{"idx": 3, "vals": list("abcd")}, {"idx": 4, "num_vals": 9}],
            "binary": [{"idx": 5}],
        },
    }
}


def table(rows=400, seed=0):
    """Features, and columns by name: three kinds of label, weights, and flags."""
    rng = np.random.default_rng(seed)
    zeros = rng.random(rows) < 0.4
    numbers = rng.normal(size=rows), rng.normal(size=rows) * ~zeros, rng.integers(-5, 6, rows)
    four, nine, two = (rng.integers(arity, size=rows) for arity in (4, 9, 2))
    effects = np.array([1, -1, 1.2, -0.8])[four] + np.sin(2.0 * nine) + two
    y = numbers[0] + numbers[1] * numbers[2] / 3 + effects + rng.normal(size=rows) / 2
    ranks = y.argsort().argsort()
    columns = {
        "label": y,
        "two": 1.0 * (2 * ranks // rows),
        "three": 1.0 * (3 * ranks // rows),
        "w": rng.uniform(0.2, 3, rows),
        "held": rng.random(rows) < 0.3,
    }
    return np.column_stack([*numbers, four, nine, two]).astype(float), columns


def as_frame(spark, x, columns, parts=1):
    """Sparse and dense vectors in turn. The column "plain" has them without their metadata."""
    vectors = [(sparse, Vectors.dense)[number % 2](row) for number, row in enumerate(x)]
    rows = list(zip(vectors, vectors, *(c.tolist() for c in columns.values()), strict=True))
    vector = SCHEMA["features"].dataType
    schema = StructType().add("features", vector, metadata=CATEGORIES).add("plain", vector)
    for name, column in columns.items():
        schema.add(name, "boolean" if column.dtype == bool else "double")
    cuts = np.array_split(np.arange(len(rows)), parts)
    return from_partitions(spark, [[rows[i] for i in cut] for cut in cuts], schema)


def small(kind):
    """Params for a quick model of ``table``."""
    params = {"maxDepth": 4, "numTrees": 3, "maxIter": 3, "seed": 1}
    labels = {
        GBTClassifier: "two",
        DecisionTreeClassifier: "three",
        RandomForestClassifier: "three",
    }
    known = {name: value for name, value in params.items() if hasattr(kind, name)}
    return known | {"labelCol": labels.get(kind, "label")}


def assert_same_trees(model, expected):
    def outline(fitted):
        return re.sub(r"Predict: .*|[<>]=? .*", "", fitted.toDebugString).splitlines()[1:]

    assert outline(model) == outline(expected)
    np.testing.assert_allclose(splits_and_leaves(model), splits_and_leaves(expected), 1e-9, 1e-12)
    np.testing.assert_allclose(model.featureImportances, expected.featureImportances, 1e-9, 1e-12)
