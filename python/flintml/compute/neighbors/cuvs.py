"""Indexes on a GPU. cuVS only shortlists, since its distances suffer from cancellation."""

import contextlib
import ctypes
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from flintml.comm import gil
from flintml.comm.liveness import long_running
from flintml.compute.block import Matrix
from flintml.compute.cuda.gpu import DeviceArray, Gpu
from flintml.compute.extras import import_extra
from flintml.compute.matrices import stored_as
from flintml.compute.neighbors.duplicates import Duplicates
from flintml.compute.neighbors.index import Found, Index
from flintml.compute.neighbors.index_params import IndexParams
from flintml.compute.neighbors.library import LibraryIndex, widen
from flintml.compute.neighbors.rounding import Rounding
from flintml.errors import InvalidParamError

_MODULES = {"ivfflat": "ivf_flat", "ivfpq": "ivf_pq", "cagra": "cagra"}
# CAGRA wants rows of a multiple of 16 bytes. And from 8 columns on, the pq_dim that cuVS chooses is
# a multiple of 8, which suits any pq_bits.
_ALIGNED_COLUMNS = 8
_MAX_HALF_NORM = 100  # The squared distance between two such rows fits in float16.
_SPARE_CANDIDATES = 16


class _Module:
    """A module of ``cuvs.neighbors``, whose functions never release the GIL."""

    def __init__(self, name: str) -> None:
        with gil.held():
            self._module = import_extra(f"cuvs.neighbors.{name}")

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._module, name)
        return member if isinstance(member, type) else gil.held()(member)


class CuvsIndex(LibraryIndex):
    """A ``LibraryIndex`` on a GPU: cuVS's IVF-Flat, IVF-PQ or CAGRA."""

    def __init__(self, index_params: IndexParams, gpu: Gpu) -> None:
        if error := index_params.gpu_error:
            raise InvalidParamError(error)
        self._cuvs = _Module(_MODULES[index_params.algorithm])
        self._index_params = index_params
        self._gpu = gpu
        self._is_graph = index_params.algorithm == "cagra"
        self._metric = "inner_product" if index_params.by_product else "sqeuclidean"

    def build(self, rows: np.ndarray) -> None:
        self._rows, params = rows, self._index_params.for_build
        if self._is_graph:
            params.setdefault("build_algo", "nn_descent")
            self._use_graph(self._link(_within_float16(rows), params))
        else:
            params["n_lists"] = self._index_params.list_count(len(rows))
            self._index = self._build(_upload(self._gpu, rows), params)

    def search(self, queries: np.ndarray, count: int, params: Mapping[str, Any]) -> np.ndarray:
        if params.get("internal_distance_dtype") == "float16":
            params = {"lut_dtype": "float16", **params}  # cuVS refuses its own default here.
        params = {n: np.dtype(v).type if n.endswith("_dtype") else v for n, v in params.items()}
        if self._is_graph:
            params["itopk_size"] = max(params["itopk_size"], count)
        else:
            params["n_probes"] = min(params["n_probes"], self.most_effort()["n_probes"])
        on_gpu = _upload(self._gpu, queries)
        _, rows = self._cuvs.search(self._cuvs.SearchParams(**params), self._index, on_gpu, count)
        return rows.copy_to_host()

    def rows(self) -> np.ndarray:
        return self._rows

    def most_effort(self) -> dict[str, int]:
        lists = self._index_params.list_count(len(self._rows))
        return {"n_probes": lists, "refine_ratio": 64, "itopk_size": 512}

    def dump(self) -> dict[str, np.ndarray]:
        if self._is_graph:  # The signature of CAGRA's load changes from release to release.
            return {"rows": self._rows, "graph": self._index.graph.copy_to_host()}
        with _file_in_memory() as path:
            self._cuvs.save(path, self._index)
            return {"rows": self._rows, "cuvs": np.fromfile(path, np.uint8)}

    def restore(self, arrays: Mapping[str, np.ndarray], num_features: int) -> None:
        self._rows = rows = arrays["rows"].reshape(-1, num_features)
        if self._is_graph:
            self._use_graph(arrays["graph"].reshape(len(rows), -1))
            return
        with _file_in_memory() as path:
            arrays["cuvs"].tofile(path)
            self._index = self._cuvs.load(path)

    def _build(self, dataset: DeviceArray, params: Mapping[str, Any]) -> Any:
        return self._cuvs.build(self._cuvs.IndexParams(metric=self._metric, **params), dataset)

    def _link(self, rows: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
        dataset = _upload(self._gpu, rows)
        index = self._build(dataset, params)  # It borrows the rows, and lends its graph.
        return index.graph.copy_to_host()

    def _use_graph(self, graph: np.ndarray) -> None:
        self._borrowed = [self._gpu.upload(graph), _upload(self._gpu, self._rows)]
        self._index = self._cuvs.from_graph(*self._borrowed, metric=self._metric)


class CuvsExactIndex:
    """An exact ``Index`` that shortlists by cuVS's brute force in float32.

    Where rounding could have kept a neighbor off the shortlist, ``cpu`` searches again.
    """

    def __init__(self, items: np.ndarray, cpu: Index, gpu: Gpu, threads: int) -> None:
        self._cuvs = _Module("brute_force")
        self.keys = cpu.keys
        self._items = items
        self._cpu = cpu
        self._gpu = gpu
        self._threads = threads
        self._singles = Duplicates(np.arange(len(items)), np.arange(len(items) + 1))
        self._rounding = Rounding.of(items)
        self._borrowed = _upload(gpu, self._rounding.apply(items)[0])
        self._index = self._cuvs.build(self._borrowed, metric="sqeuclidean")

    @long_running
    def search(self, queries: Matrix, k: int) -> Found:
        count = k + k // 2 + _SPARE_CANDIDATES
        if count >= len(self._items):
            return self._cpu.search(queries, k)
        queries, rounding = stored_as(queries, dense=True), self._rounding
        rounded, norms = rounding.apply(queries)
        rough, rows = self._cuvs.search(self._index, _upload(self._gpu, rounded), count)
        options = self.keys, k, False, self._threads
        found = self._singles.best(self._items, queries, rows.copy_to_host(), *options)

        # An item nearer than the worst found has a norm of at most this.
        worst = found.scores[:, -1] * rounding.scale**2
        error = rounding.slack * (norms + (np.sqrt(norms) + np.sqrt(worst)) ** 2) + 1e-30
        doubtful = np.flatnonzero(~(worst + error < rough.copy_to_host().max(axis=1)))
        found.scores[doubtful], found.rows[doubtful] = self._cpu.search(queries[doubtful], k)
        return found


def _within_float16(rows: np.ndarray) -> np.ndarray:
    """CAGRA links its graph in float16. So most rows get a norm near 1, and far ones move in."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=float))
    divisors = np.maximum(norms / _MAX_HALF_NORM, np.median(norms) or 1)
    return rows / divisors.astype(np.float32)[:, None]


def _upload(gpu: Gpu, rows: np.ndarray) -> DeviceArray:
    array = gpu.upload(widen(rows, _ALIGNED_COLUMNS))
    while not gpu.is_idle():  # cuVS has a stream of its own.
        time.sleep(1e-4)
    return array


@contextlib.contextmanager
def _file_in_memory() -> Iterator[str]:
    """A path for cuVS, which takes nothing else. An index holds rows, so it must reach no disk."""
    descriptor = ctypes.CDLL(None).memfd_create(b"flintml", 0)  # Conda's ``os`` lacks it.
    with open(descriptor, "rb"):
        yield f"/proc/self/fd/{descriptor}"
