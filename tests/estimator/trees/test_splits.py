"""On small data, a fit that draws nothing gives MLlib's trees, split for split."""

import numpy as np
import pytest
from pyspark.ml.functions import vector_to_array
from pyspark.sql import functions as F

from flintml.classification import DecisionTreeClassifier, GBTClassifier, RandomForestClassifier
from flintml.regression import DecisionTreeRegressor, GBTRegressor
from tests.estimator.trees.tables import as_frame, assert_same_trees, table

THREE, TWO = {"labelCol": "three"}, {"labelCol": "two"}
PLAIN, WEIGHTED = {"featuresCol": "plain"}, {"weightCol": "w"}
VALIDATED = {"validationIndicatorCol": "held", "maxDepth": 2, "maxIter": 12, "stepSize": 0.5}

CASES = {
    "gini": (DecisionTreeClassifier, THREE | PLAIN),
    "entropy": (DecisionTreeClassifier, THREE | PLAIN | WEIGHTED | {"impurity": "Entropy"}),
    "variance": (DecisionTreeRegressor, PLAIN),
    "few bins": (DecisionTreeRegressor, PLAIN | WEIGHTED | {"maxBins": 5}),
    "a bin for each value": (DecisionTreeRegressor, PLAIN | {"maxBins": 1000, "maxDepth": 3}),
    "categories, two classes": (DecisionTreeClassifier, TWO | WEIGHTED),
    "categories, three classes": (DecisionTreeClassifier, THREE | WEIGHTED),
    "categories, all subsets": (DecisionTreeClassifier, THREE | WEIGHTED | {"maxBins": 600}),
    # Two features can part a few rows alike, and then MLlib's rounding chooses between them.
    "categories, variance": (DecisionTreeRegressor, WEIGHTED | {"minInstancesPerNode": 4}),
    "minInstancesPerNode": (DecisionTreeRegressor, WEIGHTED | {"minInstancesPerNode": 30}),
    "minWeightFraction": (DecisionTreeRegressor, WEIGHTED | {"minWeightFractionPerNode": 0.08}),
    "minInfoGain": (DecisionTreeClassifier, THREE | WEIGHTED | {"minInfoGain": 0.07}),
    "pruneTree": (DecisionTreeClassifier, TWO | WEIGHTED | {"pruneTree": False, "maxDepth": 3}),
    "a lone leaf": (DecisionTreeClassifier, THREE | {"maxDepth": 0}),
    "one node at a time": (DecisionTreeRegressor, {"maxMemoryInMB": 0, "maxDepth": 3}),
    "a forest that draws nothing": (
        RandomForestClassifier,
        THREE | WEIGHTED | {"numTrees": 2, "bootstrap": False, "featureSubsetStrategy": "1.0"},
    ),
    "squared": (GBTRegressor, {"maxIter": 3, "maxDepth": 3, "featureSubsetStrategy": "auto"}),
    "absolute": (GBTRegressor, WEIGHTED | {"maxIter": 3, "maxDepth": 2, "lossType": "Absolute"}),
    "logistic": (GBTClassifier, TWO | WEIGHTED | {"maxIter": 3, "maxDepth": 3, "stepSize": 0.3}),
    "validated": (GBTRegressor, VALIDATED | WEIGHTED | {"validationTol": 0.08}),
    "validated classes": (GBTClassifier, VALIDATED | TWO | {"validationTol": 0.03}),
}


@pytest.mark.parametrize(("kind", "params"), CASES.values(), ids=CASES)
def test_the_trees_are_mllibs(df, kind, params):
    if not all(hasattr(kind, name) for name in params):
        pytest.skip("This Spark lacks the param.")
    params = {"maxDepth": 4, **params}
    model, stock = kind(**params, num_workers=2).fit(df), kind._stock_class(**params).fit(df)
    assert_same_trees(model, stock)
    if "validationIndicatorCol" in params:
        assert 1 < model.getNumTrees < params["maxIter"]
    if hasattr(model, "predictRaw"):
        for row in df.take(5):
            np.testing.assert_allclose(model.predictRaw(row.plain), stock.predictRaw(row.plain))


def test_several_columns_bring_their_own_categories(df):
    attributes = [{}, {"type": "numeric"}, {}, {"type": "nominal", "vals": list("abcd")}]
    attributes += [{"type": "nominal", "num_vals": 9}, {"type": "binary"}]
    array = vector_to_array("plain")
    columns = [array[i].alias(f"x{i}", metadata={"ml_attr": a}) for i, a in enumerate(attributes)]
    spread = df.select(*columns, "label")
    model = DecisionTreeRegressor(featuresCols=spread.columns[:-1]).fit(spread)
    assert " not in {" in model.toDebugString
    assert_same_trees(model, DecisionTreeRegressor().fit(df))


@pytest.fixture(scope="module")
def validated(df):
    estimator = GBTRegressor(**VALIDATED, validationTol=0.08)
    model = estimator.fit(df)
    assert 1 < model.getNumTrees < estimator.getMaxIter()
    return estimator, model


@pytest.mark.parametrize("held_out_first", [True, False])
def test_ranks_with_only_validation_rows_or_none_stop_together(spark, validated, held_out_first):
    (x, columns), (estimator, expected) = table(), validated
    order = np.argsort(columns["held"] != held_out_first, kind="stable")
    apart = as_frame(spark, x[order], {name: c[order] for name, c in columns.items()}, parts=4)
    assert_same_trees(estimator.fit(apart, {estimator.num_workers: 4}), expected)


@pytest.mark.filterwarnings("ignore:Reading rows")
@pytest.mark.classic
def test_validation_flags_arrive_without_the_jar(df, validated, without_jar):
    estimator, expected = validated
    assert_same_trees(estimator.fit(df), expected)


def test_a_seed_draws_the_same_rows_on_any_layout(df):
    estimator = RandomForestClassifier(**THREE, numTrees=4, subsamplingRate=0.7, seed=-3)
    model = estimator.fit(df)
    assert_same_trees(estimator.setNumWorkers(3).fit(df.orderBy(F.desc("label"))), model)
    others = {"seed": 4}, {"bootstrap": False}, {"subsamplingRate": 1}
    for change in (*others, {"featureSubsetStrategy": "1"}):
        other = estimator.copy().setParams(**change, num_workers=1).fit(df)
        assert other.toDebugString != model.toDebugString


def test_boosting_draws_rows_and_features_when_asked(df):
    estimator = GBTRegressor(maxIter=2)
    changes = {}, {"subsamplingRate": 0.5}, {"featureSubsetStrategy": "SQRT"}
    models = [estimator.copy().setParams(**change).fit(df) for change in changes]
    assert len({model.toDebugString for model in models}) == 3
