from dataclasses import dataclass

from ._shared import deal, probe, read
from ._shared import load as load
from ._shared import save as save


@dataclass(kw_only=True)
class IndexParams:
    n_lists: int = 1024
    metric: str = "sqeuclidean"
    metric_arg: float = 2.0
    kmeans_n_iters: int = 20
    kmeans_trainset_fraction: float = 0.5
    adaptive_centers: bool = False
    add_data_on_build: bool = True
    conservative_memory_allocation: bool = False


@dataclass(kw_only=True)
class SearchParams:
    n_probes: int = 20


def build(index_params, dataset, resources=None):
    return deal(read(dataset), index_params.n_lists, index_params.metric)


def search(
    search_params, index, queries, k, neighbors=None, distances=None, resources=None, filter=None
):
    return probe(index, read(queries), search_params.n_probes, k)
