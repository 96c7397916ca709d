"""An index that FAISS or cuVS builds of a rank's distinct rows, and that is tuned on the queries.

The library sees float32 rows and only shortlists. Its candidates are measured here, and where no
effort makes it find enough, the search is exact.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flintml.comm.liveness import long_running
from flintml.compute.block import Matrix, small_slices
from flintml.compute.cpu.hashing import RowHasher
from flintml.compute.cuda import Cuda
from flintml.compute.device import Device
from flintml.compute.matrices import stored_as, unit_rows
from flintml.compute.memory import ModelSize
from flintml.compute.neighbors.cuvs import CuvsIndex
from flintml.compute.neighbors.duplicates import Duplicates
from flintml.compute.neighbors.exact import CpuIndex, exact_index
from flintml.compute.neighbors.faiss import FaissIndex
from flintml.compute.neighbors.index import Found, Index, nothing_found
from flintml.compute.neighbors.index_params import EFFORTS, IndexParams
from flintml.compute.neighbors.library import LibraryIndex
from flintml.compute.neighbors.rounding import MAX_MAGNITUDE, Rounding, sample_of
from flintml.compute.neighbors.tuning import least_effort, recall_of
from flintml.errors import InvalidDataError

_MIN_INDEXED = 1280  # Fewer rows cannot train a quantiser, and need no index.
_QUERY_VALUES = 1 << 22  # at once, since sparse queries are made dense
_PROBED_ROWS = 128
# Rounding moves a row by 2^-24 of its norm, so a distance above this share keeps four digits.
_RESOLVED = 2.0**-10


def build_index(
    x: Matrix, keys: np.ndarray, index_params: IndexParams, device: Device
) -> "ApproximateIndex":
    """Build an approximate index of the rows ``x``, if memory allows one."""
    rows, num_features = x.shape
    rounded_twice = 8 * rows * num_features
    remedy = "use exact search if it is sparse"
    device.memory.require(rounded_twice, "An approximate index", remedy)
    if x.size < rows * num_features:
        what = f"A dense index of {rows:,} rows and {num_features:,} features"
        working = 8 * 8 * min(rows, 16) * num_features  # the float64 copies of a few rows
        device.memory.require_model(ModelSize(rounded_twice + working, what, "Use exact search"))
    index = ApproximateIndex(keys, index_params, device)
    index.build(x)
    return index


class ApproximateIndex:
    """An ``Index`` that measures the candidates which FAISS or cuVS shortlists.

    Scores are squared distances (of unit vectors, for cosine), or negated products. After ``build``
    or ``restore``, call ``tune`` and then ``search``.
    """

    _rows: np.ndarray  # the distinct ones, by which candidates are measured
    _unrounded: bool  # whether those are as given, since the library's would blur distances

    def __init__(self, keys: np.ndarray, index_params: IndexParams, device: Device) -> None:
        self.keys = keys
        self._index_params = index_params
        self._device = device
        self._library: LibraryIndex = (
            CuvsIndex(index_params, device.gpu)
            if isinstance(device, Cuda)
            else FaissIndex(index_params, device.threads)
        )
        self._exact: Index | None = None
        self.effort: dict[str, Any] | None = None  # the library's params, or None to be exact

    @property
    def num_features(self) -> int:
        return len(self._rounding.origin)

    @property
    def _has_library(self) -> bool:
        return len(self._copies) >= _MIN_INDEXED

    @long_running
    def build(self, x: Matrix) -> None:
        sample = self._in_space(sample_of(x))
        self._rounding = Rounding.typical(sample, centered=not self._index_params.by_product)
        rounded, hashes = np.empty(x.shape, np.float32), np.empty(x.shape[0], np.uint64)
        hasher = RowHasher()
        farthest = 0.0
        for some in small_slices(*x.shape):
            rounded[some], norms = self._rounding.apply(rows := self._in_space(x[some]))
            hashes[some], farthest = hasher(rows), max(farthest, norms.max())
        self._copies = Duplicates.of(hashes, self.keys)
        firsts = self._copies.firsts
        self._rows = rounded = rounded[firsts]
        self._unrounded = not self._has_library or self._is_blurred(rounded, farthest)
        if self._has_library:
            self._library.build(rounded)
        if self._unrounded:
            self._rows = np.empty(rounded.shape, sample.dtype)
            for some in small_slices(*rounded.shape):
                self._rows[some] = self._in_space(x[firsts[some]])

    @long_running
    def tune(self, queries: Matrix, k: int) -> None:
        """Choose the effort for searches of which ``queries`` are a fair sample."""
        given, names = self._index_params.for_search, EFFORTS[self._index_params.algorithm]
        self.effort = None
        if self._has_library and all(name in given for name in names):
            self.effort = given
        elif self._has_library:
            forms = self._forms(queries)
            truth = self._ranked(forms[0], self._cpu_index().search(forms[0], k).rows, k)
            most = {name: self._library.most_effort()[name] for name in names}
            if self._unrounded:  # More candidates make up for the library's blurred order.
                most.setdefault("refine_ratio", 16)
            effort, enough = least_effort(
                most, lambda effort: recall_of(self._search(*forms, k, given | effort), truth)
            )
            # An effort that the user gave stands, however little it finds.
            self.effort = effort | given if enough or given.keys() & names else None

    @long_running
    def search(self, queries: Matrix, k: int) -> Found:
        found = nothing_found(queries.shape[0], k)
        step = max(16, _QUERY_VALUES // self.num_features)
        for some in (slice(start, start + step) for start in range(0, queries.shape[0], step)):
            forms = self._forms(queries[some])
            found.scores[some], found.rows[some] = self._search(*forms, k, self.effort)
        unit = 1.0 if self._unrounded else self._rounding.scale**2
        return Found(found.scores / unit, found.rows)

    def dump(self) -> dict[str, np.ndarray]:
        return {
            "rounding": np.append(self._rounding.origin, self._rounding.scale),
            **vars(self._copies),
            **({"unrounded": self._rows} if self._unrounded else {}),
            **(self._library.dump() if self._has_library else {}),
        }

    @long_running
    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Restore the index from the arrays that ``dump`` gave, flattened."""
        self._rounding = Rounding(arrays["rounding"][:-1], float(arrays["rounding"][-1]))
        self._copies = Duplicates(arrays["members"], arrays["starts"])
        self._unrounded = "unrounded" in arrays
        if self._has_library:
            self._library.restore(arrays, self.num_features)
        rows = arrays["unrounded"] if self._unrounded else self._library.rows()
        self._rows = rows.reshape(-1, self.num_features)

    def _search(
        self, queries: np.ndarray, rounded: np.ndarray, k: int, effort: Mapping[str, Any] | None
    ) -> Found:
        if effort is None:
            return self._ranked(queries, self._exact_index().search(queries, k).rows, k)
        params = dict(effort)
        count = min(k * params.pop("refine_ratio", 1), len(self._rows))
        found = nothing_found(len(queries), k)
        for some in small_slices(len(queries), max(count // 8, 1)):
            candidates = self._library.search(rounded[some], count, params)
            found.scores[some], found.rows[some] = self._ranked(queries[some], candidates, k)
        return found

    def _ranked(self, queries: np.ndarray, candidates: np.ndarray, k: int) -> Found:
        options = self.keys, k, self._index_params.by_product, self._device.threads
        return self._copies.best(self._rows, queries, candidates, *options)

    def _cpu_index(self) -> Index:
        keys = self.keys[self._copies.firsts]
        return CpuIndex(self._rows, keys, self._device.threads, self._index_params.by_product)

    def _exact_index(self) -> Index:
        if self._exact is None and self._has_library and not self._index_params.by_product:
            self._exact = exact_index(self._rows, self.keys[self._copies.firsts], self._device)
        self._exact = self._exact or self._cpu_index()
        return self._exact

    def _forms(self, queries: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """The queries in the units of the measured rows, and as the library takes them."""
        queries, rounding = self._in_space(queries), self._rounding
        rounded, norms = rounding.apply(queries)
        if self._unrounded:
            return queries, rounded
        if not (clipped := norms > MAX_MAGNITUDE**2).any():
            return rounded, rounded
        measured = rounded.astype(float)
        measured[clipped] = (queries[clipped] - rounding.origin) * rounding.scale
        return measured, rounded

    def _is_blurred(self, rounded: np.ndarray, farthest: float) -> bool:
        """Whether near rows lie too close for float32, given the greatest squared norm."""
        if farthest > MAX_MAGNITUDE**2:
            return True
        index = CpuIndex(rounded, np.arange(len(rounded)), self._device.threads)
        nearest = index.search(rounded[:_PROBED_ROWS], 2).scores[:, 1]  # They come shuffled.
        return bool(nearest.min() <= farthest * _RESOLVED**2)

    def _in_space(self, x: Matrix) -> np.ndarray:
        if self._index_params.metric == "cosine":
            x, lengths = unit_rows(x)
            if not lengths.all():
                raise InvalidDataError(
                    "A row is all zeros, so it has no cosine distance. Filter out those rows."
                )
        return stored_as(x, dense=True)
