"""An index that FAISS or cuVS builds of a rank's distinct rows, and that is tuned on them.

A few rows are held out of the library's index. They are the queries that tune it, which rows
inside it would flatter, and afterwards every search goes through them one by one.
"""

import math
from collections.abc import Mapping

import numpy as np

from flintml.comm.pulse import long_running
from flintml.compute.block import Matrix, small_slices
from flintml.compute.cpu.hashing import RowHasher
from flintml.compute.cuda import Cuda
from flintml.compute.device import Device
from flintml.compute.matrices import stored_as, unit_rows
from flintml.compute.neighbours.copies import Copies
from flintml.compute.neighbours.cuvs import CuvsIndex
from flintml.compute.neighbours.exact import HostIndex
from flintml.compute.neighbours.faiss import FaissIndex
from flintml.compute.neighbours.index import Found, in_order, nothing_found
from flintml.compute.neighbours.library import LibraryIndex, measure
from flintml.compute.neighbours.recipe import EFFORTS, Recipe
from flintml.compute.neighbours.rounding import MAX_MAGNITUDE, Rounding, sample_of
from flintml.compute.neighbours.tuning import least_effort
from flintml.errors import InvalidDataError

_HELD_OUT = 256
_MIN_INDEXED = 1024  # Fewer rows cannot train a quantiser, and need no index.
_MIN_TUNED_K = 10
_QUERY_VALUES = 1 << 22  # at once, since sparse queries are made dense


def build_index(x: Matrix, keys: np.ndarray, recipe: Recipe, device: Device) -> "ApproximateIndex":
    rounded_twice = 8 * x.shape[0] * x.shape[1]
    device.memory.require(rounded_twice, "An approximate index", "use exact search if it is sparse")
    index = ApproximateIndex(keys, recipe, device)
    index.build(x)
    return index


class ApproximateIndex:
    """Scores are squared distances (of unit vectors, for cosine), or negated products."""

    def __init__(self, keys: np.ndarray, recipe: Recipe, device: Device) -> None:
        self.keys = keys
        self._recipe = recipe
        self._library: LibraryIndex = (
            CuvsIndex(recipe, device.gpu)
            if isinstance(device, Cuda)
            else FaissIndex(recipe, device.threads)
        )
        self._tuned_k = max(recipe.k, _MIN_TUNED_K)
        self.effort: dict[str, int] = {}

    @property
    def width(self) -> int:
        return len(self._rounding.origin)

    @property
    def _has_library(self) -> bool:
        return len(self._copies) >= _HELD_OUT + _MIN_INDEXED

    @long_running
    def build(self, x: Matrix) -> None:
        sample = self._in_space(sample_of(x))
        self._rounding = Rounding.typical(sample, centred=not self._recipe.by_product)
        rows = self._round(x)
        self._copies = Copies.of(RowHasher()(rows), self.keys)
        self._held = rows = rows[self._copies.firsts]
        if self._has_library:
            self._held, rows = rows[:_HELD_OUT].copy(), rows[_HELD_OUT:]
            self._library.build(rows)
            truth = self._search_all(rows, self._held, min(self._tuned_k, len(rows)))
            self.effort = least_effort(self._library, self._recipe, self._held, truth)

    @long_running
    def search(self, queries: Matrix, k: int) -> Found:
        found, step = nothing_found(queries.shape[0], k), max(16, _QUERY_VALUES // self.width)
        for some in (slice(start, start + step) for start in range(0, queries.shape[0], step)):
            groups = self._search_groups(self._round(queries[some]), k)
            found.scores[some], found.rows[some] = self._copies.expand(groups)
        return in_order(k, Found(found.scores / self._rounding.scale**2, found.rows), self.keys)

    def dump(self) -> dict[str, np.ndarray]:
        return {
            "rounding": np.append(self._rounding.origin, self._rounding.scale),
            "tuning": np.array([self._tuned_k, *self.effort.values()]),
            "held": self._held,
            **vars(self._copies),
            **(self._library.dump() if self._has_library else {}),
        }

    @long_running
    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """From what ``dump`` gave, flattened."""
        self._rounding = Rounding(arrays["rounding"][:-1], float(arrays["rounding"][-1]))
        self._tuned_k, *effort = arrays["tuning"].tolist()
        self.effort = dict(zip(EFFORTS[self._recipe.algorithm], effort, strict=False))
        self._held = arrays["held"].reshape(-1, self.width)
        self._copies = Copies(arrays["members"], arrays["starts"])
        if self._has_library:
            self._library.restore(arrays, self.width)

    def _search_groups(self, queries: np.ndarray, k: int) -> Found:
        scores, rows = self._search_all(self._held, queries, k)
        if self._has_library:
            more, most = math.ceil(k / self._tuned_k), self._library.most_effort()
            effort = {name: min(more * value, most[name]) for name, value in self.effort.items()}
            others = self._library.search(queries, k, effort | self._recipe.for_search)
            scores = np.hstack([scores, others.scores])
            rows = np.hstack([rows, np.where(others.rows < 0, -1, others.rows + _HELD_OUT)])
        return in_order(k, Found(scores, rows), self.keys[self._copies.firsts])

    def _in_space(self, x: Matrix) -> np.ndarray:
        if self._recipe.metric == "cosine":
            x, lengths = unit_rows(x)
            if not lengths.all():
                raise InvalidDataError(
                    "A row is all zeros, so it has no cosine distance. Filter out those rows."
                )
        return stored_as(x, dense=True)

    def _round(self, x: Matrix) -> np.ndarray:
        rounded = np.empty(x.shape, np.float32)
        for some in small_slices(*x.shape):
            rounded[some], norms = self._rounding.apply(self._in_space(x[some]))
            if norms.max() > MAX_MAGNITUDE**2:
                raise InvalidDataError(
                    f"A row lies over {MAX_MAGNITUDE:g} times as far out as most items, which is "
                    "too far for an index in float32. Filter out such rows, or use exact search."
                )
        return rounded

    def _search_all(self, items: np.ndarray, queries: np.ndarray, k: int) -> Found:
        keys = np.arange(len(items))
        if not self._recipe.by_product:
            return HostIndex(items, keys).search(queries, k)
        found, count = nothing_found(len(queries), k), min(k, len(items))
        for some in small_slices(len(queries), len(items)):
            best = np.argpartition(-queries[some] @ items.T, count - 1)[:, :count]
            scored = in_order(count, measure(items, queries[some], best, True), keys)
            found.scores[some, :count], found.rows[some, :count] = scored
        return found
