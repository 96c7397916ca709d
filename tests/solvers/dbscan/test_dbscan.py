"""DBSCAN without Spark: scikit-learn's clusters, and the same labels from any layout or route."""

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from flintml.comm.sockets import SocketCommunicator
from flintml.compute.dbscan import tiles
from flintml.errors import InvalidParamError
from flintml.solvers.dbscan import DbscanSettings, cluster
from flintml.solvers.dbscan.merge import Pieces
from tests.solvers.dbscan.fitting import (
    ROUTES,
    SPARSE_RANKS,
    THREE,
    assert_as_scikit_learn,
    blobs,
    every_route,
    fit,
)
from tests.solvers.layouts import LAYOUTS, Layout, widen
from tests.support.allocations import traced
from tests.support.ranks import run_ranks


@every_route
@pytest.mark.parametrize(
    ("num_features", "eps", "min_samples"), [(1, 0.03, 6), (2, 0.4, 5), (3, 1.5, 1), (16, 3.5, 8)]
)
def test_clusters_are_scikit_learns(route, num_features, eps, min_samples):
    x = blobs(num_features=num_features)
    labels = fit(x, eps, min_samples, THREE, route)
    assert assert_as_scikit_learn(labels, x, eps, min_samples) > 5


@every_route
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_labels_follow_only_the_rows(route, layout):
    x = blobs(500)
    order = np.random.default_rng(1).permutation(len(x))
    np.testing.assert_array_equal(fit(x[order], 0.6, 5, layout, route), fit(x, 0.6, 5)[order])


@every_route
@pytest.mark.parametrize(("step", "offset"), [(1, 0), (0.1, 0), (1, 2.0**45), (1e-90, 0)])
def test_distances_of_exactly_eps_and_border_ties(route, step, offset):
    # In tenths, rounding puts some of the neighbors on a grid just inside and some just outside.
    x = np.argwhere(np.random.default_rng(0).random((30, 30)) < 0.65) * step + offset
    labels = fit(x, step, 4, THREE, route)
    assert assert_as_scikit_learn(labels, x, step, 4) > 5
    np.testing.assert_array_equal(labels, fit(x[::-1], step, 4)[::-1])


@every_route
@pytest.mark.filterwarnings("error")
def test_wild_rows_disturb_no_others(route):
    x, wild = blobs(400), np.array([[1e308, -1e308], [-1e308, 1e30], [1e20, 0], *[[1e200, 1]] * 5])
    labels = fit(np.vstack([wild, x]), 0.6, 5, THREE, route)
    assert list(labels[:3]) == [-1] * 3 and np.count_nonzero(labels == labels[3]) == 5
    rest = labels[len(wild) :]
    assert_as_scikit_learn(rest - (rest > labels[3]), x, 0.6, 5)


@every_route
def test_cosine(route):
    x = blobs(600, 3) * np.random.default_rng(0).choice([2.0**-600, 1, 2.0**600], (600, 1))
    x[::50] = 0
    plain = x / np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-300)
    labels = fit(x, 0.002, 5, THREE, route, metric="cosine")
    assert assert_as_scikit_learn(labels, plain, 0.002, 5, "cosine") > 5
    np.testing.assert_array_equal(labels, fit(x, 0.002, 5, metric="cosine"))


@every_route
@pytest.mark.parametrize(
    ("rows", "eps", "min_samples", "expected"),
    [
        ([[1, 1, 0], [0, 1, 1], [-1, 0, 0]], 0.5, 2, [0, 0, -1]),
        ([[1, 3, 0], [-3, 1, 0], [-1, -3, 0]], 1, 2, [0, 0, 0]),
        ([[0, 0, 0]] * 3, 0.5, 2, [-1] * 3),
        ([[1, 0, 0], [0, 0, 0], [-1, 0, 0]], 1, 3, [0] * 3),
        ([[1, 0, 0], [0, 0, 0], [-1, 0, 0]], 1, 4, [-1] * 3),
    ],
)
def test_cosine_at_the_boundary_and_of_zeros(route, rows, eps, min_samples, expected):
    labels = fit(np.array(rows, float), eps, min_samples, Layout((0,)), route, metric="cosine")
    assert list(labels) == expected


@every_route
def test_one_row_and_fewer_rows_than_a_cluster(route):
    assert list(fit(np.ones((1, 2)), 1, 1, route=route)) == [0]
    assert list(fit(np.ones((1, 2)), 1, 2, route=route)) == [-1]
    one_each = Layout(cuts=(0, 0.7))
    assert list(fit(np.ones((3, 2)), 1, 3, one_each, route)) == [0] * 3
    assert list(fit(np.ones((3, 2)), 1, 4, one_each, route)) == [-1] * 3


@every_route
def test_a_chain_through_many_ranks(route):
    x = np.random.default_rng(0).permutation(np.delete(np.arange(400.0), 150))[:, None]
    labels = fit(x, 1, 3, Layout(cuts=(0.1, 0.2, 0.4, 0.6)), route)
    assert assert_as_scikit_learn(labels, x, 1, 3) == 2


def test_pieces_join_as_a_graphs_components_do():
    rng, counts = np.random.default_rng(0), [300, 0, 500, 200]
    path = rng.permutation(1000)
    links = np.column_stack([path[1:], path[:-1]])[rng.random(999) < 0.98]
    hashes = np.split(rng.integers(2**64, size=1000, dtype=np.uint64), np.cumsum(counts)[:-1])

    def work(comm):
        pieces = Pieces(comm, counts[comm.rank])
        pieces.note(*links[comm.rank :: comm.size].T)
        pieces.join()
        return pieces.number(hashes[comm.rank])

    numbers, totals = zip(*run_ranks(4, work), strict=True)
    count, expected = connected_components(coo_array((np.ones(len(links)), links.T), (1000, 1000)))
    numbers = np.concatenate(numbers)
    assert set(totals) == {count} and set(numbers) == set(range(count))
    assert len(set(zip(numbers, expected, strict=True))) == count


@pytest.mark.parametrize("spread", [0, 1e-3], ids=["copies", "all-near"])
def test_no_rank_gets_all_rows_though_all_are_neighbors(monkeypatch, spread):
    x, received = np.random.default_rng(0).normal(size=(200_000, 2)) * spread, []
    sendrecv = SocketCommunicator.sendrecv

    def noting(comm, *arguments):
        received.append(len(rows := sendrecv(comm, *arguments)))
        return rows

    monkeypatch.setattr(SocketCommunicator, "sendrecv", noting)
    # There are 4e10 pairs, so this would not end in time if each were tested.
    assert not fit(x, 1, 150_000, Layout(cuts=(0.98, 0.99), cuda=False), megabytes=None).any()
    assert max(received) < 0.4 * len(x)


@pytest.mark.parametrize("route", ["dense", "sparse"])
def test_memory_follows_the_batch_limit_and_not_the_pairs(route):
    x = np.random.default_rng(0).normal(size=(1500, 2))

    def peak(megabytes):
        labels, most = traced(lambda: fit(x, 20, len(x), Layout(cuda=False), route, megabytes))
        assert not labels.any()
        return most - widen(x, ROUTES[route][1] or 2).nbytes * 2

    assert peak(None) > 3e6 and peak(1) < 1e6


def test_the_screen_leaves_few_pairs_to_measure_though_the_mean_is_huge(monkeypatch):
    measured, measure = [], tiles.squares_between

    def noting(a, i, b, j):
        measured.append(len(i))
        return measure(a, i, b, j)

    monkeypatch.setattr(tiles, "squares_between", noting)
    x = blobs(num_features=16) + 1e9
    assert assert_as_scikit_learn(fit(x, 6, 2, route="dense"), x, 6, 2) > 5
    assert sum(measured) < 100


def test_a_spatial_index_is_refused_for_sparse_rows():
    settings = DbscanSettings(1, 2, algorithm="rbc")
    with pytest.raises(InvalidParamError, match=r"'rbc'.*sparse.*'brute'"):
        SPARSE_RANKS.run(lambda blocks, *rest: cluster(list(blocks), *rest, settings), np.eye(40))
