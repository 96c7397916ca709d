"""However features, labels or weights are spoiled, every node takes the best split of its rows.

The reference is a search over all splits, in exact fractions.
"""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest

from flintml.compute.binned_shard import COPY_BITS
from flintml.compute.cpu.trees.binned_shard import CpuBinnedShard
from flintml.errors import InvalidDataError
from flintml.solvers.trees import builder, grower
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings
from tests.solvers import spoiling
from tests.solvers.layouts import LAYOUTS, MIXED, Layout, random_weights
from tests.solvers.spoiling import KEEPING_ORDER, SPOILERS, spoil
from tests.solvers.trees.fitting import (
    ARITIES,
    DESCENTS,
    assert_same_bits,
    assert_same_trees,
    fit,
    leaves_of,
    predict,
    table,
)

ROWS = 80
SHAPE = {"max_depth": 3, "max_bins": ROWS, "prune": False}  # a bin for each value
FOREST = {"trees": 2, "bootstrap": True, **SHAPE}
KINDS = {
    "tree-regressor": TreeSettings(**SHAPE),
    "tree-classifier": TreeSettings("gini", **SHAPE),
    "forest-regressor": TreeSettings(**FOREST),
    "forest-classifier": TreeSettings("entropy", **FOREST),
    "gbt-regressor": BoostingSettings(trees=3, subsampling_rate=0.8, **SHAPE),
    "gbt-classifier": BoostingSettings(trees=3, loss="logistic", **SHAPE),
}
every_kind = pytest.mark.parametrize("settings", KINDS.values(), ids=KINDS)
ONE_CPU = Layout(cuda=False)


def sentinel_region(x, rng):
    """The first rows, which lie together since ``problem`` sorts them."""
    value = rng.choice([9.2e18, -3.4e38, 1e-30])
    return spoiling.Spoiled(np.where(np.arange(len(x))[:, None] < 0.6 * len(x), value, x))


def every_magnitude(x, rng):
    return spoiling.Spoiled(x * 10 ** rng.uniform(-30, 30, x.shape))


OF_ONE_COLUMN = [s for s in SPOILERS.values() if s is not spoiling.near_collinear]
OF_ONE_COLUMN += [sentinel_region, every_magnitude]


def problem(settings, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 3))
    x = x[x[:, 2].argsort()]
    y = np.sin(2 * x).sum(axis=1) + rng.normal(0, 0.3, ROWS)
    if not regresses(settings):
        y = 1.0 * np.digitize(y, [0] if settings.signs_labels else [-0.5, 0.5])
    return x, y, rng.uniform(0.2, 3, ROWS)


def regresses(settings):
    return not (settings.classifies or settings.signs_labels)


def spoil_column(values, spoiler, seed):
    x = spoil(np.c_[values, values], spoiler, seed).x  # Some spoilers choose between columns.
    return x[:, (values != x.T).any(axis=1).argmax()]


def spoiled_problems(settings, column, seed):
    x, y, w = problem(settings, seed)
    for spoiler in SPOILERS.values() if column == "features" else OF_ONE_COLUMN:
        if column == "features":
            yield spoil(x, spoiler, seed).x, y, w if seed % 2 else None
        elif column == "labels":
            yield x, spoil_column(y, spoiler, seed), w if seed % 2 else None
        else:
            yield x, y, np.abs(spoil_column(w, spoiler, seed))


def gain_and_distance(left, total, entropy):
    """Of a split, from sums of (weight, weighted targets...). The distance is between its means."""
    right = total - left
    p, q, pooled = (sums[1:] / sums[0] for sums in (left, right, total))
    gain = left[0] * right[0] / total[0] ** 2 * ((p - q) ** 2).sum()
    if entropy:
        masses, ratios = np.r_[left[1:], right[1:]] / total[0], np.r_[p, q]
        pairs = zip(masses, ratios, [*pooled, *pooled], strict=True)
        gain = sum(mass * log2(own / both) for mass, own, both in pairs if mass)
    return gain, np.abs(p - q).max()


def log2(ratio):
    return (math.log1p(ratio - 1) if 0.5 < ratio < 2 else math.log(ratio)) / math.log(2)


def assert_best_splits(tree, settings, x, targets, weights, labels):
    columns = np.eye(3)[targets.astype(int)] if settings.classifies else targets[:, None]
    exact = np.frompyfunc(Fraction, 1, 1)
    terms = exact(weights)[:, None] * exact(np.c_[np.ones(ROWS), columns])
    entropy = settings.impurity == "entropy"

    def visit(node, rows, depth):
        total, splits = terms[rows].sum(axis=0), [(0, 0)]
        if settings.classifies:
            assert tree.stats[node] == pytest.approx(total[1:].astype(float), rel=1e-8, abs=0)
        else:
            size = np.average(np.abs(targets[rows]), weights=weights[rows])
            assert abs(tree.prediction[node] - total[1] / total[0]) <= 1e-13 * size
        if depth == settings.max_depth:
            return
        for values in x.T:
            order = rows[values[rows].argsort()]
            lefts = terms[order].cumsum(axis=0)[:-1][np.diff(values[order]) > 0]
            splits += [gain_and_distance(left, total, entropy) for left in lefts]
        (best, distance), gain = max(splits), 0
        if tree.right[node] >= 0:
            left = x[rows, tree.feature[node]] <= tree.threshold[node]
            gain, _ = gain_and_distance(terms[rows[left]].sum(axis=0), total, entropy)
            visit(node + 1, rows[left], depth + 1)
            visit(tree.right[node], rows[~left], depth + 1)
        # Means that differ only by the rounding of float64 are equal.
        rounding = 1e-14 * np.abs([labels[rows], targets[rows]]).max()
        assert gain >= best * (1 - 1e-6) or distance <= rounding

    visit(0, np.flatnonzero(weights), 0)


@pytest.fixture
def draws(monkeypatch):
    """How often each tree drew each row, in a fit on one CPU."""
    found, draw = [], CpuBinnedShard.bag_rows

    def recording(self, *arguments):
        spans, totals = draw(self, *arguments)
        for begin, end in spans:
            rows, copies = np.divmod(self._own["entries"][begin:end], 1 << COPY_BITS)
            found.append(np.bincount(rows, copies, ROWS))
        return spans, totals

    monkeypatch.setattr(CpuBinnedShard, "bag_rows", recording)
    return found


@pytest.mark.in_ci("*-labels-0", "*-weights-1", "gbt-*-features-0")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("kind", "column"),
    [
        (kind, column)
        for kind in KINDS
        for column in ("features", "labels", "weights")
        if column != "labels" or regresses(KINDS[kind])
    ],
)
def test_every_node_takes_the_best_split(draws, kind, column, seed):
    settings = KINDS[kind]
    for x, y, w in spoiled_problems(settings, column, seed):
        draws.clear()
        model = fit(settings, x, y, w, ONE_CPU)
        targets = labels = 2 * y - 1 if settings.signs_labels else y
        total = 0
        for tree, step, copies in zip(
            model.predictor.trees, model.predictor.weights, draws, strict=True
        ):
            assert_best_splits(tree, settings, x, targets, copies * (1 if w is None else w), labels)
            if isinstance(settings, BoostingSettings):
                total = total + step * tree.prediction[leaves_of(tree, x)]
                targets = DESCENTS[settings.loss](labels, total)


@pytest.mark.parametrize("spoiler", KEEPING_ORDER.values(), ids=KEEPING_ORDER)
def test_quantiles_part_the_same_rows_at_any_scale(spoiler):
    (x, y, _), settings = table(density=1), BoostingSettings(trees=3, min_instances=10)
    spoiled = spoil(x, spoiler, 0).x
    expected = predict(fit(settings, x, y), x)
    assert np.array_equal(predict(fit(settings, spoiled, y, layout=MIXED), spoiled), expected)


@pytest.mark.parametrize("layout", ["threads", "sparse-ranks", "cuda"])
@pytest.mark.parametrize("kind", ["forest-regressor", "forest-classifier", "gbt-regressor"])
def test_outliers_give_the_same_bits_in_any_layout(monkeypatch, kind, layout):
    (x, values, classes), w = table(num_features=9, categorical=True), random_weights(300)
    settings = dataclasses.replace(KINDS[kind], arities=ARITIES, max_depth=6)
    y = classes if settings.classifies else np.where(x[:, 2] > 1, 9.2e18, values)
    w[x[:, 3] > 1] *= 1e-25
    expected = fit(settings, x, y, w)
    monkeypatch.setattr(grower, "_MIN_SPARED_BYTES", 1)
    assert_same_bits(fit(settings, x[::-1], y[::-1], w[::-1], LAYOUTS[layout]), expected)


@pytest.mark.parametrize(
    ("impurity", "classes"), [("variance", 0), ("gini", 2), ("gini", 3), ("entropy", 3)]
)
@pytest.mark.parametrize(
    "limit", [{}, {"min_instances": 20}, {"min_weight_fraction": 0.1}, {"min_info_gain": 0.012}]
)
def test_a_row_of_no_account_changes_no_split(impurity, classes, limit):
    """It gets units of its own, so categories and limits take the route for outliers."""
    (x, values, labels), w = table(categorical=True), random_weights(300)
    x[0], y = x[1], np.minimum(labels, classes - 1) if classes else values
    y[0], settings = y[1], TreeSettings(impurity, arities=ARITIES, max_depth=3, **limit)
    model = fit(settings, x, y, np.r_[1e-200, w[1:]])
    share = np.r_[w[1] / 2, w[1] / 2, w[2:]]  # the same weight at that point, in ordinary sizes
    assert_same_trees(model, fit(settings, x, y, share))


@pytest.mark.parametrize("loss", DESCENTS)
@pytest.mark.parametrize("labels", ["normal", "lognormal", "counts"])
def test_ordinary_rows_need_one_band_of_units(monkeypatch, loss, labels):
    """Each further band would double the histograms."""
    rng, bands, set_targets = np.random.default_rng(0), [], builder.TreeBuilder.set_targets
    x = rng.normal(size=(20_000, 4))
    y = x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=len(x))
    y = {"normal": y, "lognormal": np.exp(y), "counts": np.maximum(y, 0).round()}[labels]
    y = 1.0 * (y > 1) if loss == "logistic" else y
    monkeypatch.setattr(
        builder.TreeBuilder,
        "set_targets",
        lambda self, histogram_layout: (
            bands.append(histogram_layout.bands) or set_targets(self, histogram_layout)
        ),
    )
    fit(BoostingSettings(loss=loss, trees=10), x, y, rng.lognormal(size=len(x)), ONE_CPU)
    assert set(map(len, bands)) == {1}


def test_labels_whose_squares_overflow_are_refused():
    x, y, _ = table()
    y[7] = np.finfo(float).max
    with pytest.raises(InvalidDataError, match=r"squares overflow.*labelCol"):
        fit(TreeSettings(), x, y, layout=MIXED)
