"""Forests and boosting, and how their work is shared among ranks."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from flintml.comm.sockets import SocketCommunicator
from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.cpu.trees import binned_shard, sweeps
from flintml.errors import InvalidDataError
from flintml.solvers.base import Checkpoint, FitResult
from flintml.solvers.trees import grower, local_subtrees, storage
from flintml.solvers.trees.forest import fit_forest
from flintml.solvers.trees.load import load_trees
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings
from tests.solvers.endings import assert_same_end
from tests.solvers.layouts import (
    LAYOUTS,
    MIXED,
    Layout,
    every_layout,
    random_weights,
    weighted_or_not,
)
from tests.solvers.trees.fitting import (
    ARITIES,
    DESCENTS,
    assert_same_bits,
    assert_same_trees,
    fit,
    predict,
    table,
)
from tests.support.ranks import run_ranks

FOREST = {"trees": 12, "bootstrap": True, "feature_subset": "auto", "arities": ARITIES}
KINDS = {
    "tree": TreeSettings("entropy", arities=ARITIES, max_depth=7),
    "classifying forest": TreeSettings("gini", **FOREST, subsampling_rate=0.7),
    "regressing forest": TreeSettings(**FOREST),
    "boosting": BoostingSettings(trees=5, arities=ARITIES, subsampling_rate=0.8),
}
every_kind = pytest.mark.parametrize("settings", KINDS.values(), ids=KINDS)
EIGHT_RANKS = Layout(cuts=tuple(np.arange(1, 8) / 8))


def data_for(settings, **shape):
    x, values, classes = table(categorical=True, **shape)
    x[-40:], values[-40:], classes[-40:] = (np.tile(a[:4].T, 10).T for a in (x, values, classes))
    return x, classes if settings.classifies else values


@every_kind
@every_layout
@pytest.mark.parametrize(
    ("weighted", "shape"),
    [(False, {}), (True, {"num_features": 40, "density": 0.1})],
    ids=["dense", "sparse"],
)
def test_any_split_or_order_gives_the_same_trees(settings, layout, weighted, shape):
    (x, y), w = data_for(settings, **shape), random_weights(300, weighted)
    order = np.argsort(y)
    model = fit(settings, x[order], y[order], w[order] if weighted else None, layout)
    assert_same_bits(model, fit(settings, x, y, w))


def test_subsampled_boosting_gives_the_same_bits_however_rows_reach_the_ranks():
    rng = np.random.default_rng(0)
    x, layout = rng.normal(size=(50_000, 5)), Layout(cuts=(0.25, 0.5, 0.75))
    y, settings = x[:, 0] * x[:, 1] + x[:, 2], BoostingSettings(trees=5, subsampling_rate=0.7)
    order = rng.permutation(len(x))
    assert_same_bits(*(fit(settings, x[o], y[o], layout=layout) for o in (order, order[::-1])))


@every_kind
@pytest.mark.parametrize("layout", ["ranks", "sparse-ranks", "cuda"])
@pytest.mark.parametrize(
    "shape", [{}, {"num_features": 40, "density": 0.1}], ids=["dense", "sparse"]
)
def test_handing_nodes_over_and_tiny_batches_change_nothing(monkeypatch, settings, layout, shape):
    (x, y), w = data_for(settings, **shape), random_weights(300)
    settings = dataclasses.replace(settings, trees=min(settings.trees, 3))
    expected, handed = fit(settings, x, y, w), []
    monkeypatch.setattr(grower, "_MIN_SPARED_BYTES", 1)
    monkeypatch.setattr(local_subtrees, "_ROUND_BYTES", 2000)
    monkeypatch.setattr(
        grower, "send_subtrees", lambda *a: handed.append(1) or local_subtrees.send_subtrees(*a)
    )
    settings = dataclasses.replace(settings, max_memory_mb=0)
    assert_same_trees(fit(settings, x, y, w, LAYOUTS[layout]), expected)
    assert handed


def test_a_sample_of_many_rows_gives_the_same_thresholds_in_any_layout():
    x, y, _ = table(rows=25_000)
    model = fit(TreeSettings(), x[::-1], y[::-1], layout=EIGHT_RANKS)
    assert_same_trees(model, fit(TreeSettings(), x, y))
    shares = [
        (x[:, f] <= t).mean()
        for f, t in zip(
            model.predictor.trees[0].feature, model.predictor.trees[0].threshold, strict=True
        )
        if t > 0
    ]
    assert np.abs(np.multiply(shares, 32) - np.round(np.multiply(shares, 32))).mean() < 0.2


@pytest.mark.parametrize(
    ("rows", "num_features"), [(20_000, 16), (1500, 2000)], ids=["deep", "wide"]
)
def test_traffic_at_depth_20_is_near_the_size_of_the_rows(monkeypatch, rows, num_features):
    (x, y, _), sent, move = table(rows, num_features, density=1), [], SocketCommunicator._move

    def counting(self, call, send=None, **others):
        sent.append(send[1].nbytes if send else 0)
        return move(self, call, send, **others)

    monkeypatch.setattr(SocketCommunicator, "_move", counting)
    (tree,) = fit(
        TreeSettings(max_depth=20), x, y, layout=Layout(cuts=(0.25, 0.5, 0.75))
    ).predictor.trees
    assert len(tree) > rows
    assert sum(sent) < 12 * x.nbytes  # With every node's histogram, it is hundreds of times.
    assert len(sent) < 2000


def test_sparse_rows_stay_sparse():
    rng, rows, num_features = np.random.default_rng(0), 20_000, 2**22
    columns = np.c_[rng.integers(2, size=rows), rng.integers(2, num_features, size=rows)]
    x = sparse.csr_array(
        (np.full(2 * rows, -1.0), columns.ravel(), 2 * np.arange(rows + 1)), (rows, num_features)
    )
    settings, y = TreeSettings("gini"), 1.0 * columns[:, 0]
    raw = load_trees(iter([Block(x, y)]), Cpu(), settings)
    (model,) = run_ranks(1, lambda comm: fit_forest(raw, comm, settings))
    assert model.predictor.trees[0].threshold[0] == -0.5
    assert np.array_equal(predict(model, x), y)


@pytest.mark.parametrize("bootstrap", [False, True])
def test_trees_draw_each_copy_of_a_row_apart(bootstrap):
    x = np.arange(4000.0)[:, None] % 2
    settings = TreeSettings(trees=40, bootstrap=bootstrap, subsampling_rate=0.5)
    counts = [tree.raw_count[0] for tree in fit(settings, x, x[:, 0], layout=MIXED).predictor.trees]
    assert np.mean(counts) == pytest.approx(2000, rel=0.02)
    assert np.var(counts) == pytest.approx(2000 if bootstrap else 1000, rel=0.45)


@pytest.mark.parametrize(
    ("strategy", "count"),
    [
        ("all", 50),
        ("sqrt", 8),
        ("log2", 6),
        ("onethird", 17),
        ("1", 1),
        ("1.0", 50),
        (".25", 13),
        ("99", 50),
    ],
)
def test_how_many_features_a_node_tries(strategy, count):
    assert TreeSettings(feature_subset=strategy).features_per_node(50) == count


def test_each_node_draws_its_features_evenly_and_by_the_seed():
    x, y, _ = table(density=1)
    models = [fit(TreeSettings(trees=30, feature_subset="1", seed=s), x, y) for s in (0, -1)]
    features = [
        np.concatenate([tree.feature for tree in model.predictor.trees]) for model in models
    ]
    counts = np.bincount(features[0][features[0] >= 0])
    assert counts.min() > 0.7 * counts.mean()
    assert not np.array_equal(features[0][:100], features[1][:100])


@weighted_or_not
@pytest.mark.parametrize("loss", DESCENTS)
def test_each_boosted_tree_fits_the_descent_of_those_before(loss, weighted):
    (x, values, _), w = table(), random_weights(300, weighted)
    y = 1.0 * (values > 0) if loss == "logistic" else values
    model = fit(BoostingSettings(loss=loss, trees=4, step_size=0.3, max_depth=3), x, y, w, MIXED)
    signed, total = 2 * y - 1 if loss == "logistic" else y, np.zeros(300)
    for number in range(4):
        targets = DESCENTS[loss](signed, total) if number else signed
        total += (0.3 if number else 1) * predict(fit(TreeSettings(max_depth=3), x, targets, w), x)
    assert_allclose(predict(model, x), total, atol=1e-9)


@pytest.mark.parametrize("tol", [0, 0.01])
def test_all_ranks_stop_where_validation_does(tol):
    """The first rank has only rows that are held out, and the last has none."""
    (x, y, _), w, held_out = table(), random_weights(300), np.arange(300) < 90
    settings = BoostingSettings(trees=40, max_depth=2, validates=True, validation_tol=tol)
    model = fit(settings, x, y, w, LAYOUTS["ranks"], held_out)
    whole = fit(dataclasses.replace(settings, validates=False), x[90:], y[90:], w[90:])
    full = whole.predictor
    firsts = [
        FitResult(full.of(full.trees[:n], full.weights[:n], full.num_features))
        for n in range(1, 41)
    ]
    errors = np.array(
        [np.average((predict(m, x[:90]) - y[:90]) ** 2, weights=w[:90]) for m in firsts]
    )
    kept = np.flatnonzero(errors[:-1] - errors[1:] < tol * errors[1:])[0]
    assert kept > 0 and model.convergence.converged
    assert_same_trees(model, firsts[kept])


def test_early_stopping_makes_any_limit_on_trees_affordable():
    (x, y, _), held_out = table(), np.arange(300) < 90
    settings = BoostingSettings(trees=40, max_depth=2, validates=True)
    expected = fit(settings, x, y, held_out=held_out)
    # One number for each of these trees could not even be addressed.
    model = fit(dataclasses.replace(settings, trees=2**61), x, y, held_out=held_out)
    assert_same_bits(model, expected)
    assert np.array_equal(model.predictor.weights, expected.predictor.weights)


@pytest.mark.parametrize(("flag", "complaint"), [(True, "every row"), (False, "no row")])
def test_validation_needs_rows_on_both_sides(flag, complaint):
    x, y, _ = table()
    with pytest.raises(InvalidDataError, match=complaint):
        fit(BoostingSettings(validates=True), x, y, layout=MIXED, held_out=np.full(300, flag))


@pytest.mark.parametrize("kind", list(KINDS)[1:])
@pytest.mark.parametrize("layout", ["ranks", "cuda"])
def test_another_layout_resumes_from_any_checkpoint(kind, layout):
    settings, reports = KINDS[kind], []
    x, y = data_for(settings)
    whole = fit(settings, x, y, progress=lambda *report: reports.append(Checkpoint(*report)))
    for start in (reports[0], reports[-1]):
        later = set()
        model = fit(settings, x, y, None, LAYOUTS[layout], None, lambda i, *_: later.add(i), start)  # noqa: B023
        assert later == {
            report.iteration for report in reports if report.iteration > start.iteration
        }
        assert_same_trees(model, whole)
        assert_same_end(model.convergence, whole.convergence)
    assert len(reports) > 1


@every_kind
def test_threads_that_share_rows_or_nodes_change_no_bit(monkeypatch, settings):
    x, y = data_for(settings, num_features=20)
    expected = fit(settings, x, y, layout=Layout(cuda=False))
    monkeypatch.setattr(binned_shard, "_MIN_SHARED_VALUES", 1)
    for least_rows in (50, 5000):
        monkeypatch.setattr(storage, "_MIN_THREAD_ROWS", least_rows)
        model = fit(settings, x, y, layout=Layout(threads=3, blocks_per_rank=7, cuda=False))
        assert_same_bits(model, expected)


@weighted_or_not
@pytest.mark.parametrize(
    ("settings", "num_features"),
    [
        (TreeSettings(), 8),
        (TreeSettings(max_bins=100, feature_subset="0.6"), 67),
        (TreeSettings("gini", max_bins=9), 21),
        (TreeSettings("gini", num_classes=4), 130),
    ],
)
def test_sweeps_sum_what_the_general_kernel_does(monkeypatch, settings, num_features, weighted):
    (x, values, classes), w = table(num_features=num_features), random_weights(300, weighted)
    y = values if not settings.classifies else classes if settings.num_classes else classes % 2
    x = x[:, ::-1].copy()  # The features that matter are in the last word.
    model = fit(settings, x, y, w)
    monkeypatch.setattr(sweeps, "suits", lambda *_: False)
    assert_same_trees(model, fit(settings, x, y, w))
