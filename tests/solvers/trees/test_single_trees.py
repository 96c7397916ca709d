"""One tree: its splits are the best, and its numbers are those of its rows."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from flintml.errors import InvalidDataError
from flintml.solvers.trees.settings import TreeSettings
from tests.solvers.layouts import MIXED, SPARSE, dense_and_sparse, random_weights, weighted_or_not
from tests.solvers.trees.fitting import ARITIES, assert_same_trees, fit, leaves_of, predict, table

every_impurity = pytest.mark.parametrize("impurity", ["variance", "gini", "entropy"])


@every_impurity
@weighted_or_not
@pytest.mark.parametrize("limits", [(4, 0), (25, 0), (1, 0.1)], ids=["few", "rows", "weight"])
def test_with_a_bin_for_each_value_it_is_scikit_learns(impurity, weighted, limits):
    x, values, classes = table()
    y, w = values if impurity == "variance" else classes, random_weights(300, weighted)
    settings = TreeSettings(impurity, None, (), 3, 300, *limits, prune=False)
    (tree,) = fit(settings, x, y, w, MIXED).predictor.trees
    options = {"max_depth": 3, "min_samples_leaf": limits[0], "min_weight_fraction_leaf": limits[1]}
    kind = DecisionTreeRegressor if impurity == "variance" else DecisionTreeClassifier
    criterion = impurity.replace("variance", "squared_error")
    theirs = kind(criterion=criterion, random_state=0, **options).fit(x, y, w)
    assert np.array_equal(leaves_of(tree, x), theirs.apply(x))
    assert np.array_equal(tree.raw_count, theirs.tree_.n_node_samples)
    assert_allclose(tree.impurity, theirs.tree_.impurity, atol=1e-12)
    assert_allclose(tree.prediction[leaves_of(tree, x)], theirs.predict(x))

    inner = np.flatnonzero(tree.right >= 0)
    masses = tree.impurity * theirs.tree_.weighted_n_node_samples
    fall = masses[inner] - masses[inner + 1] - masses[tree.right[inner]]
    assert_allclose(tree.gain[inner], fall / theirs.tree_.weighted_n_node_samples[inner])


@dense_and_sparse
def test_thresholds_are_weighted_quantiles(layout):
    x = np.arange(-3.0, 9)[:, None]
    for w, expected in ((None, [-0.5, 2.5, 5.5]), (np.r_[[4.0] * 4, [1] * 8], [-1.5, -0.5, 2.5])):
        (tree,) = fit(TreeSettings(max_bins=4), x, x[:, 0], w, layout).predictor.trees
        assert sorted(tree.threshold[tree.right >= 0]) == expected


@pytest.mark.parametrize(("impurity", "arity"), [("variance", 9), ("gini", 5), ("entropy", 5)])
def test_a_categorical_split_is_the_best_of_all_subsets(impurity, arity):
    rng = np.random.default_rng(arity)
    x = 1.0 * rng.integers(arity, size=(400, 1))
    y = (rng.permutation(arity)[x[:, 0].astype(int)] + rng.integers(2, size=400)) % 3.0
    subsets = [s for n in range(1, arity) for s in itertools.combinations(range(arity), n)]
    settings = TreeSettings(impurity, max_depth=1, prune=False)
    flags = np.column_stack([np.isin(x[:, 0], subset) for subset in subsets])
    (best,) = fit(settings, 1.0 * flags, y).predictor.trees
    (tree,) = fit(TreeSettings(**vars(settings) | {"arities": ((0, arity),)}), x, y).predictor.trees
    assert tree.gain[0] == pytest.approx(best.gain[0])
    assert tree.raw_count[1] == np.isin(x, tree.categories).sum()


def test_hundreds_of_categories():
    x = np.arange(1400.0)[:, None] % 700
    y = np.sin(x[:, 0]) > 0
    model = fit(TreeSettings("gini", arities=((0, 700),), max_bins=700), x, 1.0 * y, layout=MIXED)
    assert len(model.predictor.trees[0]) == 3
    assert np.array_equal(predict(model, x), y)


@every_impurity
def test_min_info_gain_is_in_the_labels_units(impurity):
    x, values, classes = table()
    y = 1000 * values if impurity == "variance" else classes

    def nodes(gain):
        settings = TreeSettings(impurity, max_depth=1, min_info_gain=gain, prune=False)
        return fit(settings, x, y, random_weights(300)).predictor.trees[0]

    assert [len(nodes(nodes(0).gain[0] * factor)) for factor in (0.999, 1, 1.001)] == [3, 3, 1]


def test_pruning_merges_leaves_that_agree_and_changes_no_prediction():
    x, _, y = table()
    pruned, whole = (fit(TreeSettings("gini", prune=prune), x, y) for prune in (True, False))
    (tree,) = pruned.predictor.trees
    assert len(tree) < len(whole.predictor.trees[0])
    assert np.array_equal(predict(pruned, x), predict(whole, x))
    twigs = np.flatnonzero(tree.right == np.arange(len(tree)) + 2)
    twigs = twigs[tree.right[twigs + 2] < 0]
    assert (tree.prediction[twigs + 1] != tree.prediction[twigs + 2]).all()


@weighted_or_not
def test_what_cannot_be_split_is_one_leaf(weighted):
    (x, values, _), w = table(), random_weights(300, weighted)
    cases = [(5, x, np.full(300, 0.1)), (5, np.ones_like(x), values), (0, x, values)]
    for depth, rows, y in cases:
        (tree,) = fit(TreeSettings(max_depth=depth), rows, y, w, MIXED).predictor.trees
        assert tree.prediction == pytest.approx([np.average(y, weights=w)])


@weighted_or_not
def test_a_pure_node_stays_a_leaf_whatever_rounding_does(weighted):
    x = table()[0]
    y = np.where(x[:, 2] > 0, 0.1, -1 / 3)
    settings = TreeSettings(max_bins=300)
    assert len(fit(settings, x, y, random_weights(300, weighted), MIXED).predictor.trees[0]) == 3


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e9), (1, -1e9)])
def test_the_labels_scale_and_offset_change_no_split(scale, offset):
    x, y, _ = table()
    y = np.round(y * 1024) / 1024
    (plain,), (tree,) = (
        fit(TreeSettings(), x, labels).predictor.trees for labels in (y, y * scale + offset)
    )
    assert np.array_equal(tree.threshold, plain.threshold)
    assert_allclose(tree.impurity / scale**2, plain.impurity, atol=1e-9)


def test_a_weight_counts_as_copies_of_the_row():
    x, _, y = table(categorical=True)
    copies, settings = np.arange(300) % 3 + 1, TreeSettings("gini", arities=ARITIES)
    weighted = fit(settings, x, y, 1.0 * copies)
    repeated = fit(settings, x.repeat(copies, axis=0), y.repeat(copies))
    repeated.predictor.trees[0].raw_count[:] = weighted.predictor.trees[0].raw_count
    assert_same_trees(weighted, repeated)


@dense_and_sparse
@pytest.mark.parametrize(
    ("value", "options", "complaint"),
    [
        (4, {}, "Feature 1 holds 4, .* 0 to 3"),
        (-1, {"names": ((1, "origin"),)}, "Feature 'origin', at index 1, holds -1"),
        (0.5, {}, "Feature 1 holds 0.5"),
        (1, {"max_bins": 8}, "Feature 4 has 9 categories.*maxBins=8"),
        (1, {"arities": ((6, 2),)}, "describes feature 6"),
        (1, {"impurity": "gini"}, "more than 100 classes"),
    ],
)
def test_bad_categories_and_classes(layout, value, options, complaint):
    x = table(categorical=True)[0]
    x[-1, 1] = value
    with pytest.raises(InvalidDataError, match=complaint):
        fit(TreeSettings(**{"arities": ARITIES} | options), x, np.arange(300.0), layout=layout)


@pytest.mark.parametrize("weight", [0.1, 0.7])
def test_weights_give_dense_and_sparse_rows_the_same_thresholds(weight):
    (x, y, _), w = table(rows=1000, density=0.5), np.full(1000, weight)
    for bins in (10, 16, 32):
        settings = TreeSettings(max_depth=8, max_bins=bins)
        assert_same_trees(fit(settings, x, y, w, SPARSE), fit(settings, x, y, w))
