"""Exact search for the largest inner products, in float64."""

import numpy as np

from flintml.compute.array_types import F64_2D, I64_1D, I64_2D, Out
from flintml.compute.cpu.jit import kernel
from flintml.compute.neighbors.heaps import offer
from flintml.compute.neighbors.index import Found

_TILE = 1024


class ProductScan:
    """Offers dense items to the queries' heaps, with negated inner products as scores."""

    def __init__(self, items: np.ndarray, keys: np.ndarray) -> None:
        self._items = items
        self._keys = keys

    def __call__(self, queries: np.ndarray, heaps: Found) -> None:
        for first in range(0, len(self._items), _TILE):
            items = np.negative(self._items[first : first + _TILE], dtype=float)
            for start in range(0, len(queries), _TILE):
                some = slice(start, start + _TILE)
                heap = heaps.scores[some], heaps.rows[some], self._keys
                _offer_all(queries[some] @ items.T, first, *heap)


@kernel
def _offer_all(
    tile: F64_2D, first: int, scores: Out[F64_2D], rows: Out[I64_2D], keys: I64_1D
) -> None:
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            if tile[i, j] <= scores[i, 0]:
                offer(scores[i], rows[i], keys, tile[i, j], first + j)
