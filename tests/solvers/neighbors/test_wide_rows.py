"""Sparse rows of the greatest size cost the neighbor estimators what their values do."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.memory import Limit, Memory, ModelLimit
from flintml.compute.neighbors.index_params import IndexParams
from flintml.errors import FlintError
from flintml.predictors.umap import UMAPPredictor
from flintml.predictors.umap.metric import Metric
from flintml.solvers.dbscan import DbscanSettings, cluster
from flintml.solvers.neighbors import jobs
from flintml.solvers.umap.graph import find_graph
from flintml.solvers.umap.layout import fitted_rows, read_graph
from flintml.solvers.umap.settings import GraphSettings
from tests.solvers.neighbors.searching import assert_brute_force, by_query, run
from tests.support.allocations import traced
from tests.support.ranks import run_ranks
from tests.umap.fitting import layout_settings, place_with

WIDTH = 2**31 - 1
NARROW = np.random.default_rng(0).random((40, 12)) * (
    np.arange(12) % 4 == np.arange(40)[:, None] % 4
)
NARROW[NARROW > 0] += 5


def wide(x):
    x = csr_array(x)
    columns = (WIDTH - 1 - 10**8 * (11 - x.indices.astype(np.int64))).astype(np.int32)
    return csr_array((x.data, columns, x.indptr), (x.shape[0], WIDTH))


def on_two_ranks(x):
    ids = pa.array(np.arange(len(x)))
    return [[Block(wide(x[rows]), ids=ids[rows])] for rows in (slice(9), slice(9, None))]


def cheaply(work):
    work()  # Compiling takes memory too.
    result, peak = traced(work)
    assert peak < 20 << 20
    return result


def small_cpu():
    device = Cpu()
    device.memory = Memory(Limit(1 << 30, binding=False), model_limit=ModelLimit(1 << 30))
    return device


def test_exact_search():
    items, queries = NARROW * (np.arange(12) != 5), NARROW[:20] + 1  # with a column of their own
    inputs = {"items": on_two_ranks(items), "queries": on_two_ranks(queries)}
    options = jobs.SearchSettings(3, "id", False)
    found = cheaply(lambda: by_query(run(jobs.search_exactly, inputs, options, Cpu)))
    assert_brute_force(found, items, queries, 3)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_dbscan(metric):
    settings = DbscanSettings(2 if metric == "euclidean" else 0.1, 3, metric)

    def work(comm):
        return cluster(on_two_ranks(NARROW)[comm.rank], comm, Cpu(), settings)

    labels = np.concatenate(cheaply(lambda: run_ranks(2, work)))
    assert sorted(labels[:4]) == [0, 1, 2, 3] and (labels.reshape(-1, 4) == labels[:4]).all()


@pytest.mark.in_ci("euclidean", "cosine")
@pytest.mark.parametrize("name", ["euclidean", "cosine", "correlation", "hellinger", "manhattan"])
def test_umap(name):
    inputs, settings = {"rows": on_two_ranks(NARROW)}, GraphSettings(5, Metric(name))
    first, second = cheaply(lambda: run(find_graph, inputs, settings, Cpu))
    rows, graph = fitted_rows(first + second), read_graph(first + second)
    kinds = rows.indices[rows.indptr[:-1]]
    assert rows.shape == (40, WIDTH) and (kinds[graph.neighbors] == kinds[:, None]).all()
    places = np.random.default_rng(0).random((40, 2), np.float32)
    fitted = UMAPPredictor.from_pieces(list(UMAPPredictor(rows, places).pieces()))
    placed = cheaply(lambda: place_with(fitted, Metric(name), layout_settings())(rows))
    assert (cdist(placed, places).argmin(axis=1) == np.arange(40)).all()


def test_what_needs_dense_rows_is_refused_with_its_size():
    rows, complaint = on_two_ranks(NARROW), r"2,147,483,647 features needs about [\d,.]+ [MGT]iB"
    options = jobs.SearchSettings(3, "id", False, index_params=IndexParams("ivfflat", "l2"))
    with pytest.raises(FlintError, match=f"{complaint}.* Use exact search"):
        run(jobs.build_indexes, {"items": rows}, options, small_cpu)
    with pytest.raises(FlintError, match=f"{complaint}.* enable_sparse_data_optim"):
        run(find_graph, {"rows": rows}, GraphSettings(5, Metric(), sparse=False), small_cpu)


def test_results_that_outgrow_a_rank_are_refused_with_their_size():
    x = np.arange(9000.0)[:, None]
    rows, complaint = [[Block(x, ids=pa.array(np.arange(len(x))))]], r"needs about [\d,.]+ [MGT]iB"
    options = jobs.SearchSettings(10**9, "id", False)
    with pytest.raises(FlintError, match=f"9,000 neighbors .* {complaint}.* Lower k"):
        run(jobs.search_exactly, {"items": rows, "queries": rows}, options, small_cpu)
    for name in ("n_neighbors", "n_components"):
        settings = GraphSettings(**{"n_neighbors": 5, "metric": Metric(), name: 10**9})
        with pytest.raises(FlintError, match=f"{complaint}.* Lower {name}"):
            run(find_graph, {"rows": rows}, settings, small_cpu)
