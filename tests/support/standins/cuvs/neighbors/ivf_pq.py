from dataclasses import dataclass

import numpy as np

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
    pq_bits: int = 8
    pq_dim: int = 0
    codebook_kind: str = "subspace"
    force_random_rotation: bool = False
    add_data_on_build: bool = True
    conservative_memory_allocation: bool = False
    max_train_points_per_pq_code: int = 256
    codes_layout: str = "interleaved"


@dataclass(kw_only=True)
class SearchParams:
    n_probes: int = 20
    lut_dtype: type = np.float32
    internal_distance_dtype: type = np.float32
    coarse_search_dtype: type = np.float32
    max_internal_batch_size: int = 4096


def _usual_parts(width):
    width = width // 2 if width >= 128 else width
    return width // 32 * 32 or 1 << width.bit_length() - 1


def build(index_params, dataset, resources=None):
    """The items are coarsely rounded, so a caller that trusts the distances is found out."""
    assert 4 <= index_params.pq_bits <= 8
    items = read(dataset)
    if (index_params.pq_dim or _usual_parts(items.shape[1])) * index_params.pq_bits % 8:
        raise RuntimeError("pq_bits * pq_dim is no multiple of 8")
    step = np.median(np.abs(items[items != 0])) / 3
    return deal(np.round(items / step) * step, index_params.n_lists, index_params.metric)


def search(search_params, index, queries, k, neighbors=None, distances=None, resources=None):
    table, sums = search_params.lut_dtype, search_params.internal_distance_dtype
    assert table in (np.float32, np.float16, np.uint8) and sums in (np.float32, np.float16)
    if np.dtype(sums).itemsize < np.dtype(table).itemsize:
        raise RuntimeError("internal_distance_dtype is smaller than lut_dtype")
    return probe(index, read(queries), search_params.n_probes, k)
