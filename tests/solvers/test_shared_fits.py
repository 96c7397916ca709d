"""A grid of tree or KMeans settings gives the models of lone fits, for less work."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from flintml.compute.cpu import Cpu
from flintml.solvers.kmeans import KMeansSettings, fit_kmeans, fit_kmeans_grid
from flintml.solvers.trees import binned, builder
from flintml.solvers.trees.grid import fit_tree_grid
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings
from tests.solvers.endings import assert_same_end
from tests.solvers.layouts import LAYOUTS, MIXED, PLAIN, random_weights
from tests.solvers.trees.fitting import ARITIES, assert_same_trees, fit, table

FOREST = TreeSettings(arities=ARITIES, trees=3, bootstrap=True, feature_subset="auto")
BOOSTING = BoostingSettings(arities=ARITIES, trees=3, max_depth=3, subsampling_rate=0.8)
CHANGES = [{}, {"trees": 1}, {"trees": 2, "max_depth": 2}, {"max_bins": 12}, {"seed": 1}]


def without_the_first_rank(blocks, comm):
    blocks = list(blocks)
    return blocks if comm.rank else [blocks[0][:0]]


@pytest.mark.parametrize(
    ("settings", "layout"),
    [
        (FOREST, "ranks"),
        (replace(FOREST, impurity="gini"), "sparse-ranks"),
        (replace(BOOSTING, loss="logistic"), "mixed-ranks"),
        (BOOSTING, "cuda"),
    ],
)
def test_each_tree_model_is_that_of_a_lone_fit(settings, layout):
    (x, values, _), w, layout = table(categorical=True), random_weights(300), LAYOUTS[layout]
    y = 1.0 * (values > 0) if settings.classifies or settings.signs_labels else values
    grid = [replace(settings, **change) for change in CHANGES]

    def work(blocks, comm, device):
        return dict(fit_tree_grid(without_the_first_rank(blocks, comm), device, comm, grid))

    ranks, rest = layout.run(work, x, y, w), slice(max(1, int(300 * layout.cuts[0])), None)
    for number, own in enumerate(grid):
        expected = fit(own, x[rest], y[rest], w[rest])
        for models in ranks:
            assert_same_trees(models[number], expected)
            assert_same_end(models[number].convergence, expected.convergence)
            assert np.array_equal(models[number].predictor.weights, expected.predictor.weights)


def test_validation_stops_only_the_settings_that_go_that_far():
    (x, y, _), held_out = table(), np.arange(300) < 90
    grid = [BoostingSettings(trees=n, max_depth=2, validates=True) for n in (1, 40)]
    (models,) = PLAIN.run(
        lambda blocks, comm, device: dict(fit_tree_grid(list(blocks), device, comm, grid)),
        *(x, y, None, held_out),
    )
    assert [models[number].convergence.converged for number in (0, 1)] == [False, True]
    for number, settings in enumerate(grid):
        assert_same_trees(models[number], fit(settings, x, y, held_out=held_out))


def test_depths_and_counts_share_their_trees_and_all_share_their_bins(monkeypatch):
    (x, y, _), calls = table(), []
    load_binned, grow = binned.load_binned, builder.TreeBuilder.grow
    monkeypatch.setattr(binned, "load_binned", lambda *a: calls.append("bins") or load_binned(*a))
    monkeypatch.setattr(builder.TreeBuilder, "grow", lambda *a: calls.append(len(a[1])) or grow(*a))
    grid = [
        TreeSettings(trees=trees, max_depth=depth, min_instances=least)
        for trees in (2, 4)
        for depth in (2, 3)
        for least in (1, 9)
    ]
    PLAIN.run(lambda b, comm, device: list(fit_tree_grid(list(b), device, comm, grid)), x, y)
    assert calls == ["bins", 4, 4]


def test_each_kmeans_model_is_that_of_a_lone_fit():
    x = table()[0]
    grid = [KMeansSettings(4), KMeansSettings(4, max_iter=1), KMeansSettings(6, "random")]

    def work(blocks, comm, device):
        # As in a search, a rank with no rows of a split keeps to the host.
        shard = (device if comm.rank else Cpu()).hold(without_the_first_rank(blocks, comm))
        return dict(fit_kmeans_grid(shard, comm, grid))

    def alone(blocks, comm, device):
        shard = device.hold(blocks)
        return [fit_kmeans(shard, comm, settings) for settings in grid]

    (expected,) = PLAIN.run(alone, x[1:])
    for models in MIXED.run(work, x):
        for number, model in enumerate(expected):
            assert_allclose(models[number].predictor.centers, model.predictor.centers, atol=1e-10)
