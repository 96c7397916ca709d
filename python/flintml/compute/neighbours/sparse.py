"""Exact search among sparse rows: bounds from an inverted index, then the close pairs in full."""

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Matrix
from flintml.compute.cpu.jit import inline, kernel
from flintml.compute.neighbours.heaps import offer
from flintml.compute.neighbours.index import Found

Parts = tuple[np.ndarray, np.ndarray, np.ndarray]  # starts, indices and values

_SLACK = 1e-9  # far more than float64 loses in a norm or a product


class SparseScan:
    def __init__(self, items: Matrix, keys: np.ndarray) -> None:
        self._items = _parts(items)
        self._postings = _parts(items.tocsc())
        self._floors = (1 - _SLACK) * items.astype(float).power(2).sum(axis=1)
        self._keys = keys

    def __call__(self, queries: Matrix, heaps: Found) -> None:
        queries = _parts(csr_array(queries))
        _scan(queries, self._items, self._postings, self._floors, *heaps, self._keys)


def _parts(x: Matrix) -> Parts:
    """In one set of types, so that the kernel is compiled once."""
    x.sort_indices()
    indices = x.indices.astype(np.int32, copy=False)
    return x.indptr.astype(np.int64), indices, x.data.astype(float, copy=False)


@kernel
def _scan(
    queries: Parts,
    items: Parts,
    postings: Parts,
    floors: np.ndarray,
    scores: np.ndarray,
    rows: np.ndarray,
    keys: np.ndarray,
) -> None:
    starts, columns, values = queries
    bounds = np.empty(len(floors))
    for i in range(len(scores)):
        bounds[:], floor = floors, 0.0
        for entry in range(starts[i], starts[i + 1]):
            floor += (1 - _SLACK) * values[entry] ** 2
            for posting in range(postings[0][columns[entry]], postings[0][columns[entry] + 1]):
                bounds[postings[1][posting]] -= 2 * values[entry] * postings[2][posting]
        for j in range(len(bounds)):
            if bounds[j] + floor <= scores[i, 0]:
                offer(scores[i], rows[i], keys, _squared_distance(queries, i, items, j), j)


@inline
def _squared_distance(queries: Parts, i: int, items: Parts, j: int) -> float:
    a, a_end, b, b_end = queries[0][i], queries[0][i + 1], items[0][j], items[0][j + 1]
    total = 0.0
    while a < a_end or b < b_end:
        in_query = b == b_end or (a < a_end and queries[1][a] <= items[1][b])
        in_item = a == a_end or (b < b_end and items[1][b] <= queries[1][a])
        total += ((queries[2][a] if in_query else 0.0) - (items[2][b] if in_item else 0.0)) ** 2
        a, b = a + in_query, b + in_item
    return total
