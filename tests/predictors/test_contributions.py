"""SHAP values, against their definition."""

import itertools
import math

import numpy as np
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from flintml.predictors.ensemble import _goes_left
from flintml.solvers.trees.settings import TreeSettings
from tests.solvers.boosted import fitting as boosted
from tests.solvers.trees import fitting as mllib


def expected_value(tree, values, covers, row, known, node=0):
    if tree.feature[node] < 0:
        return values[node]
    children = [node + 1, tree.right[node]]
    shares = covers[children] / covers[children].sum()
    if tree.feature[node] in known:
        shares = [1, 0] if _goes_left(tree, node, row[tree.feature[node]]) else [0, 1]
    pairs = zip(children, shares, strict=True)
    return sum(s * expected_value(tree, values, covers, row, known, c) for c, s in pairs if s)


def shapley_values(ensemble, row):
    count, trees = (
        len(row),
        list(zip(ensemble.trees, ensemble.values, ensemble.covers, strict=True)),
    )
    subsets = (c for size in range(count + 1) for c in itertools.combinations(range(count), size))
    found = np.zeros((ensemble.sums, count + 1))
    for known in subsets:
        values = np.array([expected_value(*tree, row, known) for tree in trees])
        worth, size = values.reshape(-1, ensemble.sums).sum(axis=0), len(known)
        found[:, -1] += worth * (size == 0)
        for feature in range(count):
            others = size - (feature in known)
            weight = 1 / (count * math.comb(count - 1, others))
            found[:, feature] += worth * (weight if feature in known else -weight)
    return found


def check(predictor, x):
    explainer = predictor.optional_outputs["pred_contrib_col"]
    found = explainer.predict(x)["pred_contrib_col"]
    for row in (0, 1, 2, len(x) - 1):
        assert_allclose(found[row], shapley_values(predictor.ensemble, x[row]), atol=1e-11)
    assert_allclose(explainer.predict(csr_array(x))["pred_contrib_col"], found, rtol=0, atol=0)


def test_boosted_classes_with_categories_and_missing_values():
    x, values = boosted.table(num_features=6)
    settings = boosted.settings_for("multi:softprob", trees=2, arities=boosted.ARITIES)
    model = boosted.fit(settings, x, boosted.labels_for("multi:softprob", values))
    x[0, [0, 1]], x[1, 4] = np.nan, 500
    check(model.predictor, x[:70])


def test_a_deep_forest_that_splits_on_each_feature_many_times():
    x, _, classes = mllib.table(categorical=True)
    settings = TreeSettings("gini", arities=mllib.ARITIES, max_depth=13, trees=2, bootstrap=True)
    check(mllib.fit(settings, x, classes).predictor, x[:70])
