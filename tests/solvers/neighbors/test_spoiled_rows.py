"""Searches, DBSCAN and UMAP's graph on spoiled rows, against brute force on the same rows."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from flintml.solvers.umap.layout import fitted_rows, read_graph
from tests.solvers.dbscan import fitting as dbscan
from tests.solvers.neighbors.searching import ALGORITHMS, approximately, clusters, exactly, recall
from tests.solvers.spoiling import SPOILERS, Spoiled, spoil
from tests.umap.fitting import graph_batches


def far_apart(x, rng):
    """Two halves, so that no one origin lets float32 resolve both."""
    return Spoiled(x + 10 ** rng.uniform(7, 11) * rng.integers(2, size=(len(x), 1)))


def mostly_missing(x, rng):
    """The sentinel is the column's median."""
    return Spoiled(np.c_[np.where(rng.random(len(x)) < 0.7, -(2.0**63), x[:, 0]), x[:, 1:]])


CASES = SPOILERS | {"far_apart": far_apart, "mostly_missing": mostly_missing}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))]


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture(params=CASES)
def spoiled(request, seed):
    return lambda x: spoil(x, CASES[request.param], seed).x


def assert_found(found, items, queries, least_recall, tolerance):
    ids, distances = map(np.array, found)
    true = cdist(queries, items)
    np.testing.assert_allclose(distances, np.take_along_axis(true, ids, 1), tolerance)
    assert (np.diff(np.sort(ids)) > 0).all()
    assert recall(ids, items, queries, slack=1e-14) >= least_recall


def test_exact_search(spoiled, seed):
    items, queries = np.split(spoiled(clusters(700, 6, seed)), [500])
    assert_found(exactly(items, queries, 5, ((1, 2), (1, 1))), items, queries, 1, 1e-13)


@pytest.mark.in_ci("*cpu*")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_approximate_search(spoiled, seed, device, algorithm):
    items, queries = np.split(spoiled(clusters(3000, 8, seed)), [2600])
    found = approximately(items, queries, 5, device, algorithm)
    assert_found(found, items, queries, 0.95, 1e-3)


@pytest.mark.parametrize("route", ["tree", "dense"])
def test_dbscan(spoiled, seed, route):
    x = spoiled(dbscan.blobs(300, 3, seed))
    eps = 1.001 * np.quantile(np.sort(cdist(x, x))[:, 4], 0.5, method="lower")
    labels = dbscan.fit(x, eps, 5, dbscan.THREE, route)
    assert dbscan.assert_as_scikit_learn(labels, x, eps, 5) > 0


@pytest.mark.parametrize("approximate", [False, True])
def test_umaps_graph(spoiled, seed, approximate):
    pytest.importorskip("faiss", reason="not run: faiss is not installed")
    x = spoiled(clusters(1300 if approximate else 300, 8, seed))
    batches = graph_batches(x, n_neighbors=6, approximate=approximate)
    graph, x = read_graph(batches), fitted_rows(batches)
    others = (recall(graph.neighbors, x, x, slack=1e-14) * 6 - 1) / 5
    assert others >= (0.95 if approximate else 1)
    assert np.isfinite(graph.sketch).all() and np.isfinite(graph.distances).all()
