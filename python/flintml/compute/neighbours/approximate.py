"""An index that FAISS or cuVS builds, and that is tuned on its own rows.

A few rows are held out of the library's index. They are the queries that tune it, which rows
inside it would flatter, and afterwards every search goes through them one by one.
"""

import math
from collections.abc import Mapping

import numpy as np

from flintml.comm.pulse import long_running
from flintml.compute.block import Matrix, small_slices
from flintml.compute.cuda import Cuda
from flintml.compute.device import Device
from flintml.compute.matrices import unit_rows
from flintml.compute.neighbours.cuvs import CuvsIndex
from flintml.compute.neighbours.exact import HostIndex
from flintml.compute.neighbours.faiss import FaissIndex
from flintml.compute.neighbours.index import Found, in_order, nothing_found
from flintml.compute.neighbours.library import LibraryIndex, measure
from flintml.compute.neighbours.recipe import EFFORTS
from flintml.compute.neighbours.recipe import Recipe as Recipe
from flintml.compute.neighbours.rounding import Rounding
from flintml.compute.neighbours.rows import as_dense
from flintml.compute.neighbours.tuning import least_effort
from flintml.errors import InvalidDataError

_HELD_OUT = 256
_MIN_INDEXED = 1024  # Fewer rows cannot train a quantiser, and need no index.
_MIN_TUNED_K = 10


def build_index(x: Matrix, keys: np.ndarray, recipe: Recipe, device: Device) -> "ApproximateIndex":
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
        held = np.ones(len(keys), bool)
        if len(keys) >= _HELD_OUT + _MIN_INDEXED:
            held = np.random.default_rng(0).permutation(len(keys)) < _HELD_OUT
        self._held, self._indexed = np.flatnonzero(held), np.flatnonzero(~held)
        self._tuned_k = max(recipe.k, _MIN_TUNED_K)
        self.effort: dict[str, int] = {}

    @property
    def width(self) -> int:
        return len(self._rounding.origin)

    @long_running
    def build(self, x: Matrix) -> None:
        x = self._in_space(x)
        self._rounding = Rounding.of(x, centred=not self._recipe.by_product)
        self._held_rows = self._round(x, self._held)
        if len(self._indexed):
            rows = self._round(x, self._indexed)
            self._library.build(rows)
            k = min(self._tuned_k, len(rows))
            truth = self._search_all(rows, self._held_rows, k)
            self.effort = least_effort(self._library, self._recipe, self._held_rows, truth)

    @long_running
    def search(self, queries: Matrix, k: int) -> Found:
        queries = self._rounding.apply(self._in_space(queries))[0]
        scores, rows = self._search_all(self._held_rows, queries, k)
        rows = np.where(rows < 0, -1, self._held[rows])
        if len(self._indexed):
            more, most = math.ceil(k / self._tuned_k), self._library.most_effort()
            effort = {name: min(more * value, most[name]) for name, value in self.effort.items()}
            others = self._library.search(queries, k, effort | self._recipe.for_search)
            scores = np.hstack([scores, others.scores])
            rows = np.hstack([rows, np.where(others.rows < 0, -1, self._indexed[others.rows])])
        return in_order(k, Found(scores / self._rounding.scale**2, rows), self.keys)

    def dump(self) -> dict[str, np.ndarray]:
        return {
            "rounding": np.append(self._rounding.origin, self._rounding.scale),
            "tuning": np.array([self._tuned_k, *self.effort.values()]),
            "held": self._held_rows,
            **(self._library.dump() if len(self._indexed) else {}),
        }

    @long_running
    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """From what ``dump`` gave, flattened."""
        self._rounding = Rounding(arrays["rounding"][:-1], float(arrays["rounding"][-1]))
        self._tuned_k, *effort = arrays["tuning"].tolist()
        self.effort = dict(zip(EFFORTS[self._recipe.algorithm], effort, strict=False))
        self._held_rows = arrays["held"].reshape(-1, self.width)
        if len(self._indexed):
            self._library.restore(arrays, self.width)

    def _in_space(self, x: Matrix) -> np.ndarray:
        x = as_dense(x)
        if self._recipe.metric != "cosine":
            return x
        x, lengths = unit_rows(x)
        if not lengths.all():
            raise InvalidDataError(
                "A row is all zeros, so it has no cosine distance. Filter out those rows."
            )
        return x

    def _round(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        rounded = np.empty((len(rows), self.width), np.float32)
        for some in small_slices(len(rows), self.width):
            rounded[some] = self._rounding.apply(x[rows[some]])[0]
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
