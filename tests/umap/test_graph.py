"""The neighbor graph is SciPy's, in every metric, however the rows are split or stored."""

import sys

import numpy as np
import pytest
from scipy.sparse import csgraph, csr_array, issparse
from scipy.spatial.distance import cdist

from flintml.errors import FlintError, InvalidDataError, InvalidParamError
from flintml.formats.batches import read_array, read_rows, to_batches
from flintml.solvers.umap import graph
from flintml.solvers.umap.layout import fitted_rows, lay_out, read_graph
from flintml.solvers.umap.settings import fit_curve
from flintml.solvers.umap.spectral import spectral_start
from tests.umap.fitting import blobs, graph_batches, layout_settings

METRICS = {
    **{name: name for name in ("euclidean", "sqeuclidean", "cosine", "correlation", "canberra")},
    **{name: name for name in ("chebyshev", "minkowski", "hamming", "jaccard", "hellinger")},
    "manhattan": "cityblock",
}


def counts(rows=90, num_features=12):
    """Small whole numbers, so many distances tie, and every tenth row is a copy."""
    rng = np.random.default_rng(0)
    x = rng.integers(1, 4, (rows, num_features)) * (rng.random((rows, num_features)) < 0.5)
    x[::10] = x[1]
    return x.astype(float)


def reference(x, metric):
    if metric == "hellinger":
        roots = np.sqrt(x / x.sum(axis=1, keepdims=True))
        return cdist(roots, roots) / np.sqrt(2)
    x = x != 0 if metric == "jaccard" else x
    scale = x.shape[1] if metric == "hamming" else 1
    return scale * cdist(x, x, METRICS[metric], **({"p": 3} if metric == "minkowski" else {}))


def in_order(batches, name):
    return read_array(batches, name)[read_array(batches, "number").argsort()]


def assert_same_graph(one, other):
    for name, array in vars(read_graph(one)).items():
        np.testing.assert_array_equal(array, getattr(read_graph(other), name), name)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_neighbors_are_the_nearest(metric, sparse):
    batches = graph_batches(counts(), None, [30], 6, metric, p=3, sparse=sparse)
    x, neighbors = fitted_rows(batches), in_order(batches, "neighbors")
    assert issparse(x) == sparse
    wanted = reference(x.toarray() if sparse else x, metric)
    assert (neighbors[:, 0] == np.arange(90)).all()
    assert all(len(set(row)) == 6 for row in neighbors)
    for found in (in_order(batches, "distances"), np.take_along_axis(wanted, neighbors, 1)):
        np.testing.assert_allclose(found, np.sort(wanted)[:, :6], atol=1e-12)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("metric", "value"), [("cosine", 0), ("correlation", 0.1)])
def test_rows_without_a_direction_are_near_only_each_other(metric, value, sparse):
    x = np.vstack([counts(8), np.full((1, 12), value), np.zeros((1, 12))])
    batches = graph_batches(x, metric=metric, sparse=sparse)
    np.testing.assert_allclose(read_array(batches, "distances")[8:], [[0, 0] + [1] * 8] * 2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("fraction", [1.0, 0.5])
def test_layout_and_order_change_nothing(metric, fraction):
    x, y = counts(num_features=20), np.arange(90) % 3.0
    order, options = np.random.default_rng(1).permutation(90), {"sample_fraction": fraction}
    alone = graph_batches(x, y, metric=metric, **options)
    spread = graph_batches(x[order], y[order], [1, 2, 3, 60], metric=metric, **options)
    assert_same_graph(spread, alone)
    np.testing.assert_array_equal(fitted_rows(spread), fitted_rows(alone))
    if metric != "cosine":  # Only whole numbers sum to the same bits in any order.
        stored = graph_batches(csr_array(x), y, metric=metric, sparse=True, **options)
        assert_same_graph(stored, alone)


def test_a_sample_follows_the_seed_and_takes_some_of_a_rows_copies():
    x = np.r_[np.arange(500.0), np.full(500, -1.0)][:, None]
    one, other = (fitted_rows(graph_batches(x, sample_fraction=0.3, seed=s)) for s in (0, 1))
    assert 110 < (one >= 0).sum() < 190 and 110 < (one < 0).sum() < 190
    assert len(np.intersect1d(one, other)) < 70
    with pytest.raises(InvalidDataError, match="sample_fraction=1e-09 left no rows"):
        graph_batches(x, cuts=[500], sample_fraction=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "jaccard"])
def test_wide_sparse_rows_stay_sparse(metric):
    """Dense, they would take 80 GB."""
    columns = np.arange(2000) // 10 * 2400 + np.arange(2000) % 7
    columns = np.c_[columns, columns + 10].ravel()
    x = csr_array((np.ones(4000), columns, np.arange(0, 4001, 2)), shape=(2000, 5_000_000))
    batches = graph_batches(x, cuts=[700], n_neighbors=3, metric=metric)
    assert (read_rows(batches) != x).nnz == 0
    assert (read_array(batches, "distances")[:, 1] < 1e-9).sum() == 1200


@pytest.mark.parametrize("scale", [2.0**-400, 2.0**400])
def test_the_libraries_get_the_same_numbers_at_any_scale(scale):
    x = blobs(1, 50)[0]
    found, wanted = (read_graph(graph_batches(rows)) for rows in (x * scale, x))
    np.testing.assert_allclose(np.sort(found.distances, 0), np.sort(wanted.distances, 0), 2e-5)
    np.testing.assert_array_equal(np.sort(found.sketch, 0), np.sort(wanted.sketch, 0))


def test_labels_stay_apart_in_float32_and_minus_one_stays_unknown():
    y = np.array([2.0**40, 2.0**40 + 1, -1, -7])
    batches = graph_batches(y[:, None], y)
    codes = dict(zip(fitted_rows(batches).ravel(), read_graph(batches).labels, strict=True))
    assert codes.pop(-1) == -1 and sorted(codes.values()) == [0, 2, 3]


@pytest.mark.parametrize(("parts", "init"), [(1000, "spectral"), (1001, "random")])
def test_a_graph_of_very_many_parts_starts_at_random(parts, init):
    pairs = read_graph(graph_batches(np.arange(parts * 2.0)[:, None] // 2, n_neighbors=2))
    asked = []
    lay_out(pairs, layout_settings(), lambda _, options: asked.append(options) or pairs.distances)
    assert asked[0]["init"] == init


def test_a_short_list_ends_with_the_row_itself():
    found, distances = np.array([[4, 7, -1, -1]]), np.array([[0.5, 0.6, np.inf, np.inf]])
    neighbors, lengths = graph.itself_first(np.array([7]), found, distances)
    assert (neighbors.tolist(), lengths.tolist()) == ([[7, 4, 7, 7]], [[0, 0.5, 0.5, 0.5]])


@pytest.mark.slow
def test_the_approximate_graph_is_nearly_the_exact_one():
    x = blobs(30, 100, num_features=16, apart=1)[0]
    exact, rough = (
        read_graph(graph_batches(x, cuts=[1000], metric="cosine", approximate=wanted)).neighbors
        for wanted in (False, True)
    )
    assert (exact[:, 1:, None] == rough[:, None]).any(axis=2).mean() > 0.95


def test_auto_approximates_many_dense_rows_if_it_can(monkeypatch):
    built, build, x = [], graph.build_index, blobs(1, 101)[0]
    monkeypatch.setattr(graph, "_MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(graph, "build_index", lambda *given: built.append(1) or build(*given))
    graph_batches(x[:100], approximate=None)
    graph_batches(x, approximate=None, sparse=True)
    graph_batches(x, approximate=None, metric="manhattan")
    assert not built
    graph_batches(x, cuts=[50], approximate=None)
    assert len(built) == 2
    monkeypatch.setitem(sys.modules, "faiss", None)
    graph_batches(x, approximate=None)
    assert len(built) == 2
    with pytest.raises(FlintError, match="pip install faiss-cpu"):
        graph_batches(x, approximate=True)


def test_rows_that_the_search_cannot_take():
    with pytest.raises(InvalidParamError, match="needs dense rows"):
        graph_batches(counts(), approximate=True, sparse=True)
    with pytest.raises(InvalidDataError, match=r"holds -3, but .*hellinger"):
        graph_batches(-counts(), metric="hellinger")


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_batches_are_small_and_lose_nothing(form):
    x, places = form(counts()), np.arange(180.0).reshape(90, 2)
    batches = list(to_batches(x, 1000, places=places))
    assert len(batches) > 5 and max(batch.nbytes for batch in batches) < 1250
    assert (read_rows(batches) != x).sum() == 0
    np.testing.assert_array_equal(read_array(batches, "places"), places)


def test_the_curve():
    np.testing.assert_allclose(fit_curve(0.1, 1.0), [1.577, 0.895], atol=1e-3)  # umap-learn's
    a, b = fit_curve(10, 100)
    np.testing.assert_allclose(a * 100 ** (2 * b), 1.577, atol=1e-3)


def test_the_spectral_start_is_the_laplacians_eigenvectors():
    x = np.random.default_rng(0).random((300, 2)) * [1, 0.7]
    weights = np.exp(-cdist(x, x) * 30) * (1 - np.eye(300))
    weights[weights < weights.max() / 200] = 0
    wanted = np.linalg.eigh(csgraph.laplacian(weights, normed=True))[1][:, 1:3]
    found = spectral_start(csr_array(weights), 2, 200)
    np.testing.assert_allclose(
        np.abs(wanted.T @ found / np.linalg.norm(found, axis=0)), np.eye(2), atol=1e-3
    )
    weights[:150, 150:] = weights[150:, :150] = 1e-9
    assert spectral_start(csr_array(weights), 2, 200) is None
