"""Exact search by measuring every pair, for distances that no matrix product gives."""

import enum
from collections.abc import Callable

import numpy as np

from flintml.compute.array_types import F64_1D, F64_2D, I32_1D, I64_1D, I64_2D, Float_2D, Out
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.distances import fold_columns
from flintml.compute.cpu.jit import inline, kernel
from flintml.compute.cpu.threads import on_threads
from flintml.compute.neighbors.heaps import offer
from flintml.compute.neighbors.index import Found, in_order, nothing_found

_Csr = tuple[F64_1D, I32_1D, I64_1D]  # values, columns and starts


class Measure(enum.IntEnum):
    """The distances that ``PairwiseIndex`` can compute."""

    MANHATTAN = 0
    CHEBYSHEV = 1
    MINKOWSKI = 2
    CANBERRA = 3
    HAMMING = 4  # the count of unequal values
    JACCARD = 5
    CENTERED = 6  # squared Euclidean distance, with each row's mean taken off


class PairwiseIndex:
    """An exact index that measures every pair of a query and an item.

    Queries are dense or CSR, like the items. ``p`` is Minkowski's power or CENTERED's width.
    """

    def __init__(
        self, x: Matrix, keys: np.ndarray, measure: Measure, p: float, threads: int
    ) -> None:
        self.keys = keys
        self._scan: Callable[..., None] = _scan_dense if is_dense(x) else _scan_sparse
        self._items = _arrays(x)
        self._measure = int(measure)
        self._p = float(p)
        self._threads = threads

    def search(self, queries: Matrix, k: int) -> Found:
        count = queries.shape[0]
        heaps = nothing_found(count, k)
        given = _arrays(queries), self._items, self.keys, self._measure, self._p
        ends = np.arange(self._threads + 1) * count // self._threads
        on_threads(lambda i: self._scan(*given, ends[i], ends[i + 1], *heaps), self._threads)
        return in_order(k, heaps, self.keys)


def _arrays(x: Matrix) -> np.ndarray | tuple[np.ndarray, ...]:
    """Return the rows' arrays in one of few sets of types, since each is compiled anew."""
    if is_dense(x):
        return np.ascontiguousarray(x)
    parts = (x.data, np.float64), (x.indices, np.int32), (x.indptr, np.int64)
    return tuple(np.ascontiguousarray(array, dtype) for array, dtype in parts)


@inline
def _add(measure: int, p: float, one: float, other: float, a: float, b: float) -> tuple:
    """Take one column into a pair's two running values. Two zeros change neither."""
    a, b = np.float64(a), np.float64(b)
    gap = abs(a - b)
    if measure == Measure.MANHATTAN.value:
        return one + gap, other
    if measure == Measure.CHEBYSHEV.value:
        return max(one, gap), other
    if measure == Measure.MINKOWSKI.value:  # In units of the widest gap, so that nothing overflows.
        if gap > other:
            return one * (other / gap) ** p + 1, gap
        return one + ((gap / other) ** p if gap else 0.0), other
    if measure == Measure.CANBERRA.value:
        return one + (gap / (abs(a) + abs(b)) if gap else 0.0), other
    if measure == Measure.HAMMING.value:
        return one + (a != b), other
    if measure == Measure.JACCARD.value:
        return one + ((a != 0) != (b != 0)), other + ((a != 0) | (b != 0))
    return one + gap * gap, other + (a - b)


@inline
def _step(state: tuple, a: float, b: float) -> tuple:
    measure, p, one, other = state
    one, other = _add(measure, p, one, other, a, b)
    return measure, p, one, other


@inline
def _score(measure: int, p: float, one: float, other: float) -> float:
    if measure == Measure.MINKOWSKI.value:
        return other * one ** (1 / p)
    if measure == Measure.JACCARD.value:
        return one / max(other, 1.0)
    return one - other * other / p if measure == Measure.CENTERED.value else one


@kernel
def _scan_dense(
    queries: Float_2D,
    items: Float_2D,
    keys: I64_1D,
    measure: int,
    p: float,
    first: int,
    last: int,
    scores: Out[F64_2D],
    rows: Out[I64_2D],
) -> None:
    for query in range(first, last):
        for item in range(len(keys)):
            one = other = 0.0
            for j in range(items.shape[1]):
                one, other = _add(measure, p, one, other, queries[query, j], items[item, j])
            score = _score(measure, p, one, other)
            if score <= scores[query, 0]:
                offer(scores[query], rows[query], keys, score, item)


@kernel
def _scan_sparse(
    queries: _Csr,
    items: _Csr,
    keys: I64_1D,
    measure: int,
    p: float,
    first: int,
    last: int,
    scores: Out[F64_2D],
    rows: Out[I64_2D],
) -> None:
    for query in range(first, last):
        for item in range(len(keys)):
            state = fold_columns(queries, query, items, item, _step, (measure, p, 0.0, 0.0))
            _, _, one, other = state
            score = _score(measure, p, one, other)
            if score <= scores[query, 0]:
                offer(scores[query], rows[query], keys, score, item)
