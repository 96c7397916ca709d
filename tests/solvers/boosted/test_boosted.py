"""Second-order boosting, without Spark."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from flintml.compute.memory import Limit, Memory
from flintml.errors import InvalidDataError, InvalidParamError
from flintml.solvers.base import Checkpoint
from flintml.solvers.boosted.fit import fit_boosted
from flintml.solvers.boosted.rows import load_boosted
from tests.solvers.boosted.fitting import ARITIES, fit, labels_for, predict, settings_for, table
from tests.solvers.layouts import LAYOUTS, SPARSE, Layout, random_weights, widen
from tests.solvers.trees.fitting import assert_same_bits, leaves_of

X, VALUES = table()
X = X.astype(np.float32).astype(float)
SAMPLING = {"subsampling_rate": 0.8, "colsample_bytree": 0.8, "colsample_bynode": 0.7}
KINDS = {
    "sampled": settings_for("binary:logistic", arities=ARITIES, colsample_bylevel=0.8, **SAMPLING),
    "classes": settings_for("multi:softprob", trees=2, max_leaves=7, best_first=True),
    "quantile": settings_for("reg:quantileerror", quantile_alpha=0.8, arities=ARITIES),
}
OBJECTIVES = {"sampled": "binary:logistic", "classes": "multi:softprob", "quantile": "reg"}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_any_layout_gives_the_same_bits(kind, layout):
    y, w = labels_for(OBJECTIVES[kind], VALUES), random_weights(len(X))
    settings, held_out = dataclasses.replace(KINDS[kind], validates=True), np.arange(len(X)) < 200
    model, expected = (fit(settings, X, y, w, own, held_out) for own in (layout, Layout()))
    assert_same_bits(model, expected)
    assert model.predictor.ensemble.base == expected.predictor.ensemble.base


@pytest.mark.parametrize("cuda", [False, True], ids=["cpu", "cuda"])
def test_wide_sparse_rows_give_the_narrow_model(cuda):
    """What they leave out is zero, and a stored NaN is missing."""
    settings, layout = settings_for(arities=ARITIES), dataclasses.replace(SPARSE, cuda=cuda)
    assert_same_bits(fit(settings, widen(X, 300), VALUES, layout=layout), fit(settings, X, VALUES))


@pytest.mark.parametrize("num_features", [7, 8, 70])
def test_threads_and_any_width_give_the_sparse_model(num_features):
    x, y = table(9000, num_features)
    expected = fit(settings_for(), widen(x, 1000), y, layout=SPARSE)
    assert_same_bits(fit(settings_for(), x, y, layout=Layout(threads=2)), expected)


def test_rows_and_margins_that_spill_give_the_same_model(tmp_path):
    x, values = table(60_000)
    x, y = np.hstack([x, np.sin(x[:, 5:8])]), labels_for("multi:softprob", values)
    settings = settings_for("multi:softprob", trees=2, given_margins=3)

    def work(blocks, comm, device):
        device.memory = Memory(Limit(2 << 20), [str(tmp_path)])
        model = fit_boosted(load_boosted(blocks, device, settings), comm, settings)
        return model, device.memory.spilled

    [(model, spilled)] = Layout(blocks_per_rank=20, cuda=False).run(work, x, y)
    assert spilled > x.nbytes + 3 * 24 * len(x)
    assert_same_bits(model, fit(settings, x, y))


def test_a_checkpoint_resumes_on_other_ranks():
    settings = settings_for("multi:softprob", trees=5, validates=True, patience=9, **SAMPLING)
    y, held_out, seen = labels_for("multi:softprob", VALUES), np.arange(len(X)) % 4 == 0, []
    whole = fit(settings, X, y, held_out=held_out, progress=lambda *a: seen.append(Checkpoint(*a)))
    assert [own.iteration for own in seen] == [1, 2, 3, 4, 5]
    rounds = []
    resumed = fit(
        settings, X, y, None, LAYOUTS["ranks"], held_out, lambda i, *_: rounds.append(i), seen[1]
    )
    assert set(rounds) == {3, 4, 5}
    assert_same_bits(resumed, whole)
    curves = (own.metrics["validation"]["mlogloss"] for own in (resumed, whole))
    assert_allclose(*curves, rtol=1e-12)


@pytest.mark.parametrize(("metric", "best"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping_keeps_the_best_round(metric, best):
    y, held_out = labels_for("binary:logistic", VALUES), np.arange(len(X)) < 500
    fields = {"trees": 300, "learning_rate": 0.8, "validates": True, "patience": 4}
    settings = settings_for("binary:logistic", metrics=("error", metric), **fields)
    model = fit(settings, X, y, held_out=held_out, layout=Layout(cuts=(0.2,)))  # Rank 0 validates.
    curve, kept = model.metrics["validation"][metric], len(model.predictor.trees)
    assert kept == best(curve) + 1 == len(curve) - 4 == model.convergence.iterations
    assert model.convergence.converged


@pytest.mark.parametrize(("objective", "alpha"), [("absoluteerror", 0.5), ("quantileerror", 0.9)])
def test_a_flat_loss_has_its_residuals_quantiles_for_leaves(objective, alpha):
    w = random_weights(len(X))
    settings = settings_for(f"reg:{objective}", quantile_alpha=alpha, trees=1, learning_rate=1)
    model = fit(settings, X, VALUES, w)
    [tree], [base] = model.predictor.trees, model.predictor.ensemble.base

    def quantile(rows):
        order = np.argsort(VALUES[rows])
        reached = w[rows][order].cumsum()
        return VALUES[rows][order][np.searchsorted(reached, alpha * reached[-1])]

    leaves = leaves_of(tree, X)
    assert base == pytest.approx(quantile(leaves >= 0), abs=1e-7) and len(tree) > 9
    for leaf in np.unique(leaves):
        assert base + tree.prediction[leaf] == pytest.approx(quantile(leaves == leaf), abs=1e-7)


def test_the_median_of_an_even_count_is_between_the_middle_two():
    model = fit(settings_for("reg:absoluteerror"), X[:4], np.array([-1.0, 9, 2, -30]))
    assert model.predictor.ensemble.base == (0.5,)


def test_predictions_keep_to_monotone_constraints():
    names = ((0, "a"), (2, "c"))
    settings = settings_for(trees=20, names=names, monotone=(("a", 1), ("c", -1)))
    model = fit(settings, X, VALUES - X[:, 2])
    for feature, sign in ((0, 1), (2, -1)):
        x = X[:200].repeat(21, axis=0)
        x[:, feature] = np.tile(np.linspace(-1, 1, 21), 200)
        steps = sign * np.diff(predict(model, x).reshape(200, 21))
        assert steps.min() >= 0 and steps.max() > 0


def test_each_kind_of_column_sample_limits_the_splits():
    def used(**share):
        trees = fit(settings_for(trees=6, max_depth=2, **share), X, VALUES).predictor.trees
        levels = [(tree.feature[0], tree.feature[[1, tree.right[0]]]) for tree in trees]
        return [(root, *pair) for root, pair in levels if min(pair) >= 0]

    by_tree, by_level = used(colsample_bytree=0.12), used(colsample_bylevel=0.12)
    assert {len(set(own)) for own in by_tree} == {1} and len(set(by_tree)) > 1
    assert all(b == c for _, b, c in by_level) and any(a != b for a, b, _ in by_level)
    assert any(b != c for _, b, c in used(colsample_bynode=0.12))


def test_each_tree_draws_its_own_share_of_the_rows():
    trees = fit(settings_for(subsampling_rate=0.5), X, VALUES).predictor.trees
    drawn = [tree.stats[0, 0] for tree in trees]
    assert_allclose(drawn, len(X) / 2, rtol=0.1)
    assert len(set(drawn)) > 1


def test_thousands_of_levels_of_noise_are_left_alone_and_those_with_an_effect_are_not():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=24_000), *rng.integers(2000, size=(2, 24_000))])
    y = np.sin(x[:, 0]) + 2 * (x[:, 2] % 40 == 0) + rng.normal(size=len(x))

    def error(**fields):
        model = fit(settings_for(trees=20, **fields), x[:20_000], y[:20_000])
        return np.mean((predict(model, x[20_000:]) - y[20_000:]) ** 2)

    arities = ((1, 2000), (2, 2000))
    assert error(arities=arities) < min(error(), 0.95 * error(arities=arities, cat_smooth=0))


def test_feature_types_override_the_metadata():
    types = tuple("c" if feature in dict(ARITIES) else "q" for feature in range(X.shape[1]))
    ranks = LAYOUTS["mixed-ranks"]
    typed = fit(settings_for(feature_types=types), X, VALUES, layout=ranks)
    assert_same_bits(typed, fit(settings_for(arities=ARITIES), X, VALUES))
    plain = fit(settings_for(feature_types=("q",) * 9, arities=ARITIES), X, VALUES)
    assert_same_bits(plain, fit(settings_for(), X, VALUES))


@pytest.mark.parametrize("bins", [2, 255, 1000])
def test_max_bins_limits_the_thresholds(bins):
    x = np.random.default_rng(0).normal(size=(4000, 1))
    trees = fit(settings_for(max_bins=bins, max_depth=12, reg_lambda=0), x, x[:, 0]).predictor.trees
    count = len(np.unique(np.concatenate([tree.threshold[tree.feature == 0] for tree in trees])))
    assert 0.9 * (bins - 1) <= count <= bins - 1


def test_values_that_float32_would_merge_stay_apart():
    x = 1e9 + np.arange(200)[:, None] % 2
    model = fit(settings_for(trees=1, learning_rate=1, reg_lambda=0), x, x[:, 0] - 1e9)
    assert_array_equal(predict(model, x[:2]), [0, 1])


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_labels_scale_changes_no_split(scale):
    model, expected = (fit(settings_for(), X, VALUES * own) for own in (scale, 1))
    assert_allclose(predict(model, X) / scale, predict(expected, X), atol=1e-9)


@pytest.mark.parametrize("objective", ["reg:squarederror", "binary:logistic", "count:poisson"])
def test_one_label_and_one_row(objective):
    for rows in (1, 50):
        model = fit(settings_for(objective), X[:rows], np.zeros(rows))
        assert_allclose(predict(model, X[:5]), 0, atol=1e-5)


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"objective": "reg:gamma"}, InvalidDataError, "holds -.*reg:gamma takes labels above 0"),
        ({"feature_types": ("c",) * 9}, InvalidDataError, "but feature_types makes it categorical"),
        ({"feature_types": ("q",)}, InvalidParamError, "feature_types has 1 entries"),
        ({"monotone": (("z", 1),)}, InvalidParamError, "monotone_constraints has the feature 'z'"),
        ({"monotone": ((1, 1),), "arities": ARITIES}, InvalidParamError, "has no order"),
        ({"patience": 2}, InvalidDataError, "validation_indicator_col is true in no row"),
        ({"given_margins": 5}, InvalidDataError, "base_margin_col must hold"),
        ({"learning_rate": 1e60}, InvalidDataError, "have overflowed. Lower learning_rate"),
    ],
)
def test_refusals(fields, error, words):
    with pytest.raises(error, match=words):
        fit(settings_for(**fields), X, VALUES, layout=LAYOUTS["ranks"])
