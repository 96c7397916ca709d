"""Pair filters: one matrix product rules most pairs of two tiles in or out as neighbors."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from flintml.compute.array_types import F32_1D, F32_2D, F64_1D, F64_2D, I64_1D, Float_2D, Out
from flintml.compute.block import Matrix
from flintml.compute.cpu.distances import csr_parts
from flintml.compute.cpu.jit import kernel

_STRIDE = 32  # scores that one vectorised test passes over
# The pairs' floors, the queries' and the items' doubts, and a limit from below and from above.
_Bounds = (
    tuple[F32_2D, F32_1D, F32_1D, np.float32, np.float32]
    | tuple[F64_2D, F64_1D, F64_1D, float, float]
)


class Candidates(NamedTuple):
    """Every pair of neighbors, in the order of the queries. Those not ``sure`` may be none."""

    queries: np.ndarray
    items: np.ndarray
    sure: np.ndarray


class PairFilter(Protocol):
    """Finds the pairs of queries and items that may be within a squared distance."""

    shape: tuple[int, int]  # the queries and the items that it likes to take at once
    threads: int

    def against(self, items: Matrix, limit: float) -> Callable[[Matrix], Candidates]: ...


class DensePairFilter:
    """The ``PairFilter`` for dense rows on the CPU.

    In float32, about a point among the items, so that large means cost no precision.
    """

    shape = 512, 512

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def against(self, items: np.ndarray, limit: float) -> Callable[[np.ndarray], Candidates]:
        origin = middle_of(items)
        # Squares beyond float32's range become infinity or NaN, and are never sure.
        scale = 1 / np.sqrt(limit)
        # Twice what rounding can do to a square, as a share of the two rows' squared lengths.
        error = (items.shape[1] + 8) * 2.0**-22
        right, item_doubts = _operand(items, origin, scale, error)
        with np.errstate(over="ignore"):
            right[:, :-2] *= -2
        right[:, -2:] = right[:, :-3:-1].copy()

        def find_candidates(queries: np.ndarray) -> Candidates:
            left, doubts = _operand(queries, origin, scale, error)
            with np.errstate(over="ignore", invalid="ignore"):
                floors = left @ right.T
            limits = np.float32(1 - error), np.float32(1 + error)
            return Candidates(*_collect((floors, doubts, item_doubts, *limits)))

        return find_candidates


class SparsePairFilter:
    """The ``PairFilter`` for CSR rows on the CPU, by an inverted index in float64."""

    shape = 256, 2048

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def against(self, items: Matrix, limit: float) -> Callable[[Matrix], Candidates]:
        values, columns, starts = csr_parts(items)
        by_column = np.argsort(columns, kind="stable")
        used, firsts = np.unique(columns[by_column], return_index=True)
        owners = np.repeat(np.arange(items.shape[0]), np.diff(starts))
        lists = values[by_column], owners[by_column], np.append(firsts, len(columns))
        item_floors, item_doubts = _lengths(values, starts)
        slack = limit * rounding_of(items)

        def find_candidates(queries: Matrix) -> Candidates:
            parts = csr_parts(queries)
            own_floors, doubts = _lengths(parts[0], parts[2])
            floors = np.add.outer(own_floors, item_floors)
            _subtract_products(floors, *parts, used, *lists)
            limits = limit - slack, limit + slack
            return Candidates(*_collect((floors, doubts, item_doubts, *limits)))

        return find_candidates


def rounding_of(x: Matrix) -> float:
    """More than the share by which two ways to add up a square in float64 can differ."""
    return (x.shape[1] + 8) * 2.0**-51


def middle_of(x: np.ndarray) -> np.ndarray:
    """A point that a few wild rows cannot draw away."""
    sample = np.sort(x[:: len(x) // 32 + 1], axis=0)
    return sample[len(sample) // 2].astype(float)


def _lengths(values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's squared length less its share of a square's error, and twice that share."""
    sizes = np.diff(starts)
    with np.errstate(over="ignore"):
        squares = np.bincount(np.repeat(np.arange(len(sizes)), sizes), values**2, len(sizes))
    squares = np.where(squares < 1e300, squares, np.nan)
    errors = squares * ((sizes + 8) * 2.0**-50)
    return squares - errors, 2 * errors


@kernel
def _operand(
    x: Float_2D, origin: F64_1D, scale: float, error: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (x, |x|² less its error, 1), and twice each error."""
    num_features = x.shape[1]
    rows, doubts = np.empty((len(x), num_features + 2), np.float32), np.empty(len(x), np.float32)
    for i in range(len(x)):
        square = 0.0
        for j in range(num_features):
            rows[i, j] = (x[i, j] - origin[j]) * scale
        for j in range(num_features):
            square += np.float64(rows[i, j]) * np.float64(rows[i, j])
        square = square if square < 1e36 else np.nan
        rows[i, num_features] = square * (1 - error)
        rows[i, num_features + 1] = 1
        doubts[i] = 2 * error * square
    return rows, doubts


@kernel
def _subtract_products(
    floors: Out[F64_2D],
    values: F64_1D,
    columns: I64_1D,
    starts: I64_1D,
    used: I64_1D,
    listed: F64_1D,
    owners: I64_1D,
    firsts: I64_1D,
) -> None:
    for i in range(len(floors)):
        place = 0
        for entry in range(starts[i], starts[i + 1]):
            end = len(used)
            while place < end:
                middle = (place + end) // 2
                place, end = (middle + 1, end) if used[middle] < columns[entry] else (place, middle)
            if place < len(used) and used[place] == columns[entry]:
                for k in range(firsts[place], firsts[place + 1]):
                    floors[i, owners[k]] -= 2 * values[entry] * listed[k]


@kernel
def _collect(bounds: _Bounds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A square is at least its floor, and at most that plus both doubts. NaN says nothing."""
    floors, doubts, item_doubts, low, high = bounds
    flat, num_items = floors.reshape(-1), floors.shape[1]
    found = 0
    places = np.empty(len(flat) + 1, np.int32)  # Only what is written takes memory.
    for first in range(0, len(flat), _STRIDE):
        if first + _STRIDE <= len(flat):
            beyond = np.int32(0)
            for k in range(_STRIDE):
                beyond = np.int32(beyond + (flat[np.uint64(first + k)] > high))
            if beyond == _STRIDE:
                continue
        for place in range(first, min(first + _STRIDE, len(flat))):
            places[np.uint64(found)] = place
            found += not flat[np.uint64(place)] > high
    queries, items = np.empty(found, np.int64), np.empty(found, np.int64)
    sure, i = np.empty(found, np.bool_), 0
    for pair in range(found):
        while places[pair] >= (i + 1) * num_items:
            i += 1
        queries[pair], items[pair] = i, places[pair] - i * num_items
        sure[pair] = flat[places[pair]] + doubts[i] + item_doubts[items[pair]] <= low
    return queries, items, sure
