"""Exact search among sparse rows: bounds from an inverted index, then the close pairs in full."""

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.array_types import F64_1D, F64_2D, I64_1D, I64_2D, Out
from flintml.compute.block import Matrix
from flintml.compute.cpu.distances import CsrParts, csr_parts, sparse_square_between
from flintml.compute.cpu.jit import strict_kernel
from flintml.compute.neighbors.heaps import offer
from flintml.compute.neighbors.index import Found

_SLACK = 1e-9  # far more than float64 loses in a norm or a product


class SparseScan:
    """Offers CSR items to the queries' heaps, by squared distance."""

    def __init__(self, items: Matrix, keys: np.ndarray) -> None:
        self._items = csr_parts(items)
        # Only the columns in use get a list, since there may be billions.
        self._used, places = np.unique(items.indices, return_inverse=True)
        narrow = (items.data, places, items.indptr), (items.shape[0], len(self._used) + 1)
        self._postings = csr_parts(csr_array(*narrow).tocsc())
        self._floors = (1 - _SLACK) * items.astype(float).power(2).sum(axis=1)
        self._keys = keys

    def __call__(self, queries: Matrix, heaps: Found) -> None:
        _, columns, _ = queries = csr_parts(csr_array(queries))
        lists = self._used.searchsorted(columns)
        lists[np.append(self._used, -1)[lists] != columns] = len(self._used)  # an empty one
        _scan(queries, lists, self._items, self._postings, self._floors, *heaps, self._keys)


@strict_kernel
def _scan(
    queries: CsrParts,
    lists: I64_1D,
    items: CsrParts,
    postings: CsrParts,
    floors: F64_1D,
    scores: Out[F64_2D],
    rows: Out[I64_2D],
    keys: I64_1D,
) -> None:
    values, _, starts = queries
    posted_values, posted_rows, posted_starts = postings
    bounds = np.empty(len(floors))
    for i in range(len(scores)):
        bounds[:], floor = floors, 0.0
        for entry in range(starts[i], starts[i + 1]):
            floor += (1 - _SLACK) * values[entry] ** 2
            for posting in range(posted_starts[lists[entry]], posted_starts[lists[entry] + 1]):
                bounds[posted_rows[posting]] -= 2 * values[entry] * posted_values[posting]
        for j in range(len(bounds)):
            if bounds[j] + floor <= scores[i, 0]:
                offer(scores[i], rows[i], keys, sparse_square_between(queries, i, items, j), j)
