"""Exact search among dense rows.

A float32 product gives a lower bound on every squared distance. Only the pairs that could still be
among the best are measured, difference by difference, in float64.
"""

import numpy as np

from flintml.compute.array_types import F32_2D, F64_1D, F64_2D, I64_1D, I64_2D, Float_2D, Out
from flintml.compute.block import Matrix
from flintml.compute.cpu.jit import inline, kernel
from flintml.compute.matrices import stored_as
from flintml.compute.neighbors.heaps import offer
from flintml.compute.neighbors.index import Found
from flintml.compute.neighbors.rounding import Rounding

_ITEM_TILE, _QUERY_TILE = 1024, 1024
_RUN = 64  # bounds that are compared at once


class DenseScan:
    """Offers dense items to the queries' heaps, by squared distance."""

    def __init__(self, items: np.ndarray, keys: np.ndarray) -> None:
        self._items = items
        self._keys = keys
        self._rounding = Rounding.of(items)

    def __call__(self, queries: Matrix, heaps: Found) -> None:
        queries = np.ascontiguousarray(stored_as(queries, dense=True), float)
        rounding = self._rounding
        # With a last column each, the product is (1 - slack)·|item|²/2 - query·item.
        left, query_norms = rounding.apply(queries, extra=1)
        left *= -1
        left[:, -1] = 1
        floors, unit = (1 - rounding.slack) * query_norms, rounding.scale**2
        space = np.empty(min(len(queries), _QUERY_TILE) * _ITEM_TILE, np.float32)
        for first in range(0, len(self._items), _ITEM_TILE):
            items = np.ascontiguousarray(self._items[first : first + _ITEM_TILE])
            right, norms = rounding.apply(items, extra=1)
            right[:, -1] = (1 - rounding.slack) * norms / 2
            for start in range(0, len(queries), _QUERY_TILE):
                some = slice(start, start + _QUERY_TILE)
                bounds = space[: len(left[some]) * len(items)].reshape(-1, len(items))
                np.matmul(left[some], right.T, out=bounds)
                heap = heaps.scores[some], heaps.rows[some], self._keys
                _scan(bounds, floors[some], unit, queries[some], items, first, *heap)


@inline
def squared_distance(query: np.ndarray, item: np.ndarray) -> float:
    """Return the squared distance of two rows.

    Added in SIMD lanes, so its last bits can differ from those of ``square_between``.
    """
    total = 0.0
    for column in range(len(query)):
        difference = query[column] - np.float64(item[column])
        total += difference * difference
    return total


@inline
def _limit(worst: float, unit: float, floor: float) -> np.float32:
    """The highest bound that a better item can have, rounded up past any underflow."""
    limit = (worst * unit - floor) / 2
    return np.float32(limit + abs(limit) * 2.0**-22 + 1e-30)


@kernel
def _scan(
    bounds: F32_2D,
    floors: F64_1D,
    unit: float,
    queries: F64_2D,
    items: Float_2D,
    first: int,
    scores: Out[F64_2D],
    rows: Out[I64_2D],
    keys: I64_1D,
) -> None:
    for i in range(len(bounds)):
        limit = _limit(scores[i, 0], unit, floors[i])
        if _all_above(bounds[i], limit):
            continue
        for start in range(0, len(items), _RUN):
            run = bounds[i, start : start + _RUN]
            if _all_above(run, limit):
                continue
            for j in range(len(run)):
                if not run[j] > limit:
                    score = squared_distance(queries[i], items[start + j])
                    offer(scores[i], rows[i], keys, score, first + start + j)
                    limit = _limit(scores[i, 0], unit, floors[i])


@inline
def _all_above(bounds: np.ndarray, limit: np.float32) -> bool:
    above = True
    for j in range(len(bounds)):
        above &= bounds[j] > limit
    return above
