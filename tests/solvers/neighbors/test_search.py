"""Exact and approximate search, from the ranks' blocks to the batches that they put out."""

import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from flintml.compute.cpu import Cpu
from flintml.compute.neighbors.approximate import build_index
from flintml.compute.neighbors.cuvs import CuvsIndex
from flintml.compute.neighbors.exact import CpuIndex
from flintml.compute.neighbors.faiss import FaissIndex
from flintml.compute.neighbors.index_params import IndexParams
from flintml.errors import FlintError, InvalidDataError, InvalidParamError
from flintml.solvers.neighbors import index_io, jobs, search
from tests.solvers.neighbors.searching import (
    ALGORITHMS,
    approximately,
    assert_brute_force,
    by_query,
    clusters,
    deal,
    exactly,
    recall,
    run,
    scores_of,
)
from tests.support.allocations import traced


@pytest.mark.parametrize(
    "shares", [((1,), (1,)), ((5, 0, 1), (0, 1, 1)), ((1, 1, 1, 1, 1), (0, 0, 0, 0, 1))]
)
def test_exact_search_is_brute_force(device, shares, monkeypatch):
    monkeypatch.setattr(search, "_ROUND_BYTES", 20_000)
    items, queries = clusters(2500), clusters(70, seed=1)
    assert_brute_force(exactly(items, queries, 7, shares, device=device), items, queries, 7)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-3, 1e9), (1e-100, 0), (1e120, 0), (1e-6, [[1e4], [-1e4]] * 300)]
)
def test_distances_survive_cancellation_and_any_scale(device, scale, offset):
    items = scale * clusters(600) + np.array(offset)
    queries = np.vstack([items[:20], items[20:40] + scale / 1000])
    found = exactly(items, queries, 4, device=device)
    assert_brute_force(found, items, queries, 4)
    assert [distances[0] for distances in found[1][:20]] == [0] * 20


def test_a_query_far_beyond_what_float32_holds(device):
    items, queries = clusters(300, 3), np.array([[1e130, 0, 0], [3e7, 1, 1]])
    assert_brute_force(exactly(items, queries, 3, device=device), items, queries, 3)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.tuples(st.integers(1, 90), st.integers(1, 12), st.sampled_from([1, 3, 40])),
    k=st.integers(1, 100),
    shares=st.tuples(*[st.tuples(st.integers(0, 2), st.integers(1, 2), st.integers(0, 2))] * 2),
    stores=st.tuples(*[st.sampled_from([np.asarray, csr_array, np.float32])] * 2),
)
def test_ties_and_small_inputs_in_any_layout(sizes, k, shares, stores):
    rng, num_features = np.random.default_rng(k), sizes[2]
    items, queries = (
        rng.integers(-2, 3, (rows, num_features))
        * (rng.random((rows, num_features)) < 2 / num_features)
        * 1.0
        for rows in sizes[:2]
    )
    assert_brute_force(exactly(items, queries, k, shares, stores), items, queries, k)


def test_threads_change_nothing():
    items, queries, keys = clusters(1500), clusters(33, seed=1), np.arange(1500)
    one, three = (CpuIndex(items, keys, threads).search(queries, 5) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_text_ids_come_back_whole_and_break_ties_alike():
    items = np.repeat(clusters(20), 3, axis=0)
    names = [b"", b"\0", *(f"é{'x' * row}".encode() for row in range(58))]
    ids, options = pa.array(names, pa.large_binary()), jobs.SearchSettings(2, "id", True, True)

    def neighbors(shares):
        inputs = {"items": deal(items, ids, shares), "queries": deal(items, ids, shares[::-1])}
        return by_query(run(jobs.search_exactly, inputs, options, Cpu))[0]

    found = neighbors((1,))
    assert found == neighbors((3, 1, 0))
    for query, pair in zip(sorted(names), found, strict=True):
        assert len(set(pair)) == 2
        assert {names.index(name) // 3 for name in pair} == {names.index(query) // 3}


@pytest.mark.parametrize("ids", [pa.array([7, 1, 2, 7]), pa.array(list("7127"), pa.large_binary())])
def test_a_repeated_id_is_named(ids):
    inputs = {"items": deal(clusters(4), ids, (1, 1, 1, 1)), "queries": [[]] * 4}
    options = jobs.SearchSettings(1, "key", ids.type != pa.int64())
    with pytest.raises(InvalidDataError, match=r"'key' holds '?7'? in 2 items"):
        run(jobs.search_exactly, inputs, options, Cpu)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("metric", ["l2", "sqeuclidean", "inner_product", "cosine"])
def test_defaults_reach_the_recall_with_true_distances(device, algorithm, metric, monkeypatch):
    monkeypatch.setattr(index_io, "_PIECE_BYTES", 50_000)
    offset = 1e7 * (metric == "l2")  # which float32 alone could not bear
    items, queries = clusters(4000, 23) + offset, clusters(150, 23, seed=1) + offset
    ids, distances = map(np.array, approximately(items, queries, 10, device, algorithm, metric))
    scores, sign = scores_of(metric, queries, items), -1 if metric == "inner_product" else 1
    truth = (sign * scores).argsort(axis=1)[:, :10]
    assert (ids[:, :, None] == truth[:, None]).any(axis=2).mean() >= 0.95
    np.testing.assert_allclose(distances, np.take_along_axis(scores, ids, 1), 1e-4)
    assert (sign * np.diff(distances) >= 0).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_effort_follows_how_hard_the_data_is(algorithm):
    pytest.importorskip("faiss", reason="not run: faiss is not installed")
    efforts = []
    for num_features in (2, 64):
        rows = np.random.default_rng(0).normal(size=(6200, num_features))
        items, queries = rows[:6000], rows[6000:]
        index = build_index(items, np.arange(6000), IndexParams(algorithm, "l2"), Cpu())
        index.tune(queries[:100], 10)
        truth = cdist(queries, items).argsort(axis=1)[:, :10]
        assert (index.search(queries, 10).rows[:, :, None] == truth[:, None]).any(2).mean() >= 0.95
        efforts.append(next(iter(index.effort.values())))
    assert 2 * efforts[0] < efforts[1]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_copies_and_an_outlier_cost_no_recall(device, algorithm):
    rng = np.random.default_rng(0)
    items, queries = rng.normal(size=(2000, 16)).repeat(3, axis=0), rng.normal(size=(99, 16))
    items[::5], items[1, 0] = 0, 1e12
    with device() as opened:
        index = build_index(items, np.arange(6000), IndexParams(algorithm, "l2"), opened)
        index.tune(queries, 10)
        rows = index.search(queries, 10).rows
    distances = cdist(queries, items)
    assert (np.take_along_axis(distances, rows, 1) <= np.sort(distances)[:, 9:10]).mean() >= 0.95
    assert all(len(set(found)) == 10 for found in rows)


def twins():
    rng = np.random.default_rng(0)
    items = rng.normal(size=(600, 32)).repeat(30, axis=0) + 0.01 * rng.normal(size=(18_000, 32))
    return items, rng.normal(size=(600, 32))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_queries_unlike_the_items_reach_the_recall(algorithm):
    pytest.importorskip("faiss", reason="not run: faiss is not installed")
    items, queries = twins()
    assert recall(approximately(items, queries, 5, Cpu, algorithm)[0], items, queries) >= 0.95


@pytest.mark.in_ci("*-euclidean")
@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("algorithm", ["cagra", "ivfpq"])
def test_an_index_at_its_limit_gives_way_to_exact_search(device, algorithm, metric, monkeypatch):
    for library in (FaissIndex, CuvsIndex):
        least = {"n_probes": 1, "refine_ratio": 1, "itopk_size": 8}
        monkeypatch.setattr(library, "most_effort", lambda _, least=least: least)
    items, queries = np.split(np.random.default_rng(0).normal(size=(3100, 48)), [3000])
    ids, _ = approximately(items, queries, 5, device, algorithm, metric)
    assert recall(ids, items, queries, metric) == 1


def test_only_rows_that_float32_would_blur_are_kept_as_given():
    pytest.importorskip("faiss", reason="not run: faiss is not installed")
    items, keys = clusters(2000), np.arange(2000)
    apart = items + 1e9 * (keys % 2)[:, None]
    kept = [
        build_index(x, keys, IndexParams("ivfflat", "l2"), Cpu()).dump() for x in (items, apart)
    ]
    assert ["unrounded" in arrays for arrays in kept] == [False, True]


def test_wide_sparse_queries_are_made_dense_a_few_at_a_time():
    pytest.importorskip("faiss", reason="not run: faiss is not installed")
    rows = csr_array((np.ones(1500), np.arange(1500) % 9, np.arange(1501)), shape=(1500, 20_000))
    index = build_index(rows[:9], np.arange(9), IndexParams("ivfflat", "l2"), Cpu())
    index.search(rows[:1], 1)
    found, peak = traced(lambda: index.search(rows, 1))
    assert (found.rows.ravel() == rows.indices).all()
    assert peak < 1500 * 20_000 * 4


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("ivfflat", {"nlist": 200, "nprobe": 1, "kmeans_trainset_fraction": 1}),
        ("ivfpq", {"n_lists": 200, "n_probes": 1, "M": 4, "n_bits": 6, "lut_dtype": "float16"}),
    ],
)
def test_a_search_that_finds_too_few_adds_no_filler(device, algorithm, params):
    items, queries = clusters(3000), clusters(9, seed=1)
    ids, distances = approximately(items, queries, 1500, device, algorithm, **params)
    for query, found, far in zip(queries, ids, distances, strict=True):
        assert 0 < len(set(found)) == len(found) < 1500
        np.testing.assert_allclose(far, cdist([query], items[found])[0], 1e-4)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_fewer_items_than_k(device, metric):
    items = np.array([[1.0], [4.0], [2.0]])
    ids, _ = approximately(items, np.array([[1.0], [1.1], [1.2]]), 5, device, "ivfpq", metric)
    assert ids == [[0, 2, 1] if metric == "euclidean" else [1, 2, 0]] * 3


def test_what_an_index_cannot_answer(device):
    with pytest.raises(InvalidDataError, match="items have 24 features, but the queries have 3"):
        approximately(clusters(9), clusters(9, 3), 1, device, "ivfflat")
    with pytest.raises(InvalidDataError, match="all zeros"):
        approximately(clusters(9), np.zeros((3, 24)), 1, device, "ivfflat", "cosine")


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ({"M": 4}, "ivfflat has no 'M'. It has nlist, nprobe"),
        ({"nlist": 0}, "nlist must be a whole number from 1 up"),
        ({"nprobe": 2.5}, "nprobe must be a whole number"),
        ({"nprobe": 2, "n_probes": 3}, "two names"),
    ],
)
def test_bad_algo_params(params, complaint):
    with pytest.raises(InvalidParamError, match=complaint):
        IndexParams.read("ivfflat", "l2", params)


def test_a_missing_library_gives_the_line_to_install_it(device, monkeypatch):
    for name in ("faiss", "cuvs.neighbors.ivf_flat"):
        monkeypatch.setitem(sys.modules, name, None)
    line = "pip install faiss-cpu" if device is Cpu else 'pip install "cuvs-cu12'
    with pytest.raises(FlintError, match=line):
        approximately(clusters(9), clusters(9), 1, device, "ivfflat")
