"""Approximate indexes on the CPU. HNSW stands in for CAGRA."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from flintml.compute.extras import import_extra
from flintml.compute.neighbors.index_params import IndexParams
from flintml.compute.neighbors.library import LibraryIndex, widen

_TRAINING_ROWS_PER_LIST = 64


class FaissIndex(LibraryIndex):
    """A ``LibraryIndex`` on the CPU: FAISS's IVF-Flat, IVF-PQ or HNSW."""

    _rows: np.ndarray | None = None  # kept where the index holds only codes

    def __init__(self, index_params: IndexParams, threads: int) -> None:
        self._faiss = import_extra("faiss")
        self._faiss.omp_set_num_threads(threads)
        self._index_params = index_params

    def build(self, rows: np.ndarray) -> None:
        faiss, algorithm = self._faiss, self._index_params.algorithm
        metric = faiss.METRIC_INNER_PRODUCT if self._index_params.by_product else faiss.METRIC_L2
        if algorithm == "cagra":
            self._index = self._graph(rows.shape[1], metric)
        else:
            self._index = self._lists(len(rows), rows.shape[1], metric)
            self._rows = rows if algorithm == "ivfpq" else None
        rows = widen(rows, self._index.d)
        self._index.train(rows)
        self._index.add(rows)

    def search(self, queries: np.ndarray, count: int, params: Mapping[str, Any]) -> np.ndarray:
        index = self._index
        if self._index_params.algorithm == "cagra":
            index.hnsw.efSearch = int(params["itopk_size"])
        else:
            index.nprobe = int(params["n_probes"])
        return index.search(widen(queries, index.d), count)[1]

    def rows(self) -> np.ndarray:
        index = self._index
        return index.reconstruct_n(0, index.ntotal) if self._rows is None else self._rows

    def most_effort(self) -> dict[str, int]:
        if self._index_params.algorithm == "cagra":  # Past this, exact search is the faster.
            return {"itopk_size": min(max(self._index.ntotal // 32, 512), 8192)}
        return {"n_probes": self._index.nlist, "refine_ratio": 256}

    def dump(self) -> dict[str, np.ndarray]:
        rows = {} if self._rows is None else {"rows": self._rows}
        return {"faiss": self._faiss.serialize_index(self._index), **rows}

    def restore(self, arrays: Mapping[str, np.ndarray], num_features: int) -> None:
        self._index = self._faiss.deserialize_index(arrays["faiss"])
        self._rows = arrays["rows"].reshape(-1, num_features) if "rows" in arrays else None

    def _graph(self, num_features: int, metric: int) -> Any:
        params = self._index_params.params
        # HNSW's lowest layer has twice its M links.
        index = self._faiss.IndexHNSWFlat(
            num_features, int(params.get("graph_degree", 32)) // 2, metric
        )
        index.hnsw.efConstruction = int(params.get("intermediate_graph_degree", 64))
        return index

    def _lists(self, rows: int, num_features: int, metric: int) -> Any:
        params = self._index_params.params
        lists = self._index_params.list_count(rows)
        codes = "Flat"
        if self._index_params.algorithm == "ivfpq":
            parts = params.get("pq_dim") or math.ceil(num_features / 2)
            bits = params.get("pq_bits", 4)
            num_features += -num_features % parts
            codes = f"PQ{parts}x4fsr" if bits == 4 else f"PQ{parts}x{bits}np"
        index = self._faiss.index_factory(int(num_features), f"IVF{lists},{codes}", metric)
        index.cp.niter = int(params.get("kmeans_n_iters", 10))
        share = params.get("kmeans_trainset_fraction")
        per_list = math.ceil(share * rows / lists) if share else _TRAINING_ROWS_PER_LIST
        index.cp.max_points_per_centroid = per_list
        index.cp.min_points_per_centroid = 1  # With fewer rows than this, FAISS prints advice.
        if codes != "Flat":
            index.pq.cp.min_points_per_centroid = 1
        return index
