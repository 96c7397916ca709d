import weakref
from dataclasses import dataclass

import numpy as np

from ._shared import DeviceResult, best, read, scores


@dataclass(kw_only=True)
class IndexParams:
    metric: str = "sqeuclidean"
    intermediate_graph_degree: int = 128
    graph_degree: int = 64
    build_algo: str = "ivf_pq"
    nn_descent_niter: int = 20
    ivf_pq_build_params: object = None
    ivf_pq_search_params: object = None
    ace_params: object = None
    refinement_rate: float = 1.0


@dataclass(kw_only=True)
class SearchParams:
    max_queries: int = 0
    itopk_size: int = 64
    max_iterations: int = 0
    algo: str = "auto"
    team_size: int = 0
    search_width: int = 1
    min_iterations: int = 0
    thread_block_size: int = 0
    hashmap_mode: str = "auto"
    hashmap_min_bitlen: int = 0
    hashmap_max_fill_rate: float = 0.5
    num_random_samplings: int = 1
    rand_xor_mask: int = 0x128394


class Index:
    """It only borrows its rows."""

    def __init__(self, graph, dataset, metric):
        assert len(graph) == len(dataset) and dataset.shape[1] % 4 == 0
        self.graph, self._dataset, self._metric = DeviceResult(graph), weakref.ref(dataset), metric


def build(index_params, dataset, resources=None):
    """Both ways to link the graph work in float16: one rounds the rows, and one the distances."""
    assert index_params.build_algo in ("ivf_pq", "nn_descent")
    with np.errstate(all="ignore"):
        items, metric = read(dataset).astype(np.float16).astype(np.float32), index_params.metric
        found = scores(items, items, metric)
    if not np.abs(found).max() <= (65504 if index_params.build_algo == "ivf_pq" else 1e38):
        raise RuntimeError("the initial graph has too many invalid neighbors, from overflows")
    _, graph = best(found, index_params.graph_degree, metric, np.uint32)
    return Index(graph.copy_to_host(), dataset, metric)


def from_graph(graph, dataset, metric="sqeuclidean", resources=None):
    return Index(read(graph, np.uint32), dataset, metric)


def search(
    search_params, index, queries, k, neighbors=None, distances=None, resources=None, filter=None
):
    """It reaches the best few of every fourth item, and what they link to."""
    assert k <= search_params.itopk_size
    found = scores(read(queries), read(index._dataset()), index._metric)
    seeds = 4 * found[:, ::4].argsort(axis=1)[:, : search_params.itopk_size // 8]
    reached = np.zeros(found.shape, bool)
    links = index.graph.copy_to_host()[seeds].reshape(len(found), -1)
    np.put_along_axis(reached, np.hstack([seeds, links]), True, 1)
    return best(np.where(reached, found, np.inf), k, index._metric, np.uint32)
