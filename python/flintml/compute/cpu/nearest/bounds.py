"""Elkan's bounds: skips the centers that the triangle inequality rules out as a row's nearest.

Each row keeps, per group of centers, a lower bound on its distance to those that are not its own. A
bound falls by as much as its centers move. With a center to a group this is Elkan's method, and
with one group Hamerly's. Bounds are float32 and always rounded down, so no result changes.

Center c is in group c % groups.
"""

from typing import Any, NamedTuple

import numpy as np

from flintml.compute.array_types import F32_1D, F32_2D, F64_1D, I32_1D, Out
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.instructions import LANES, at_most, lowest_bit, prefetch
from flintml.compute.cpu.jit import inline, kernel
from flintml.compute.cpu.nearest import dense
from flintml.compute.cpu.nearest.dense import HUGE, Assigned, Centers, DenseSearch

_MEMORY_SHARE = 0.2  # of the rows' own bytes
# A score on its own costs this many of those in a matrix product.
_LONE_SCORE_COST = 4
# After losing the time of this many rows against the product, the rest of a block goes by that.
_MAX_LOST_ROWS = 8
# Below these, ranking all centers is as quick as keeping bounds.
_MIN_PRODUCTS_PER_ROW, _MIN_WIDTH = 1000, 48
_DOWN, _UP, _TINY = 1 - 2.0**-21, 1 + 2.0**-21, 1e-30
_AHEAD_BYTES = 4096


class Drift:
    """How far the centers moved last, in a unit that keeps distances within float32's range."""

    def __init__(self, centers: np.ndarray) -> None:
        self.scale = 1 / max(float(np.ptp(centers, axis=0).max()), 1e-300)
        self._centers = centers
        self._moves = np.zeros(len(centers), np.float32)
        self._by_group: dict[int, np.ndarray] = {}

    def advance(self, centers: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            moves = np.linalg.norm((centers - self._centers) * self.scale, axis=1)
            self._centers, self._moves = centers, (moves * _UP + _TINY).astype(np.float32)
        self._by_group = {}

    def by_group(self, groups: int) -> np.ndarray:
        if groups not in self._by_group:
            padded = np.pad(self._moves, (0, -len(self._moves) % groups))
            self._by_group[groups] = padded.reshape(-1, groups).max(axis=0)
        return self._by_group[groups]

    def new_bounds(self, x: Matrix) -> "RowBounds | None":
        """Make bounds for these rows, or None where they would not pay.

        Use them once after every ``advance``.
        """
        k, num_features = self._centers.shape
        if not is_dense(x) or k * num_features < _MIN_PRODUCTS_PER_ROW or num_features < _MIN_WIDTH:
            return None
        affordable = int(_MEMORY_SHARE * num_features * x.itemsize / 4) - 1  # The label takes one.
        return RowBounds(self, len(x), k, -(-k // affordable))


class _Kept(NamedTuple):
    labels: I32_1D
    bounds: Out[F32_2D]  # rows × groups


class RowBounds:
    """The labels and bounds of one block's rows."""

    def __init__(self, drift: Drift, rows: int, k: int, group_size: int) -> None:
        self._drift = drift
        self._groups = -(-k // group_size)
        spare = np.zeros(rows * self._groups + LANES, np.float32)  # ``at_most`` reads past a row.
        self._kept = _Kept(np.zeros(rows, np.int32), spare[:-LANES].reshape(rows, self._groups))
        self.nbytes = self._kept.labels.nbytes + spare.nbytes

    def assign(self, rows: Assigned, search: DenseSearch) -> None:
        """Assign rows as ``search.assign`` does, in the same order, so the sums' bits agree."""
        centers, moves = search.centers, self._drift.by_group(self._groups)
        unit = min(self._drift.scale / centers.scale, 1e200)
        if (done := _assign_by_bounds(rows, centers, moves, unit, self._kept)) < len(rows.x):
            rest = Assigned(*(array[done:] for array in rows))
            _reset(rest.labels, centers, *search.assign(rest), unit, self._kept.bounds[done:])
        self._kept.labels[:] = rows.labels


@inline
def _bound(floor: float, score: Any, unit: float) -> float:
    square = floor + 2 * np.float64(score)
    bound = np.sqrt(square if square > 0 else 0.0) * unit * _DOWN - _TINY
    return bound if bound < HUGE else HUGE


@inline
def _score(rounded: np.ndarray, centers: Centers, c: Any) -> Any:
    others, product = centers.rounded, np.float32(0)
    for j in range(rounded.shape[1]):
        product += rounded[0, j] * others[c, j]
    return centers.half_squares[c] - product


@kernel
def _assign_by_bounds(
    rows: Assigned, centers: Centers, moves: F32_1D, unit: float, kept: _Kept
) -> int:
    """Assign rows for as long as the bounds pay, and return how many."""
    index, x, bounds = np.uint64, rows.x, kept.bounds
    k, groups, num_features = index(len(centers.exact)), index(len(moves)), x.shape[1]
    scores = dense.blank_scores(len(centers.exact))
    rounded = np.empty((1, num_features), np.float32)
    opened = np.empty(len(moves), np.uint64)
    lost = 0.0  # time against the matrix product, in rows
    line = 64 // x.itemsize
    cost = _LONE_SCORE_COST / len(moves)
    ahead = min(num_features, _AHEAD_BYTES // x.itemsize) // (2 * line) * line
    for i in range(len(x)):
        norm, own = dense.round_row(x, i, centers, rounded, 0), index(kept.labels[i])
        # The next row comes from memory while this one's centers come from the cache.
        for j in range(0, ahead, line):
            prefetch(x, (i + 1) * num_features + j)
        margin, scores[own] = dense.margin_for(norm, centers), _score(rounded, centers, own)
        reach = np.sqrt(max(norm * norm + 2 * (scores[own] + margin), 0.0)) * unit * _UP + _TINY
        if not (norm < HUGE and reach < HUGE):
            return i
        for group in range(groups):
            bounds[i, group] = bounds[i, group] * np.float32(_DOWN) - moves[group]
        count = 0
        for start in range(0, len(moves), LANES):
            bits = at_most(bounds, i * len(moves) + start, np.float32(reach))
            bits &= ~index(0) >> index(max(start + LANES - len(moves), 0))
            while bits:
                opened[count], count = index(start) + lowest_bit(bits), count + 1
                bits &= bits - index(1)
        lost += cost * count - 1
        if lost > _MAX_LOST_ROWS:
            return i
        label, best, second = own, scores[own], np.float32(np.inf)
        for n in range(count):
            c = opened[n]
            while c < k:  # A range with a step would cost a division.
                if c != own:
                    scores[c] = score = _score(rounded, centers, c)
                    label, second = c if score < best else label, min(second, max(best, score))
                    best = min(best, score)
                c += groups
        if second - best <= margin:
            label = dense.pick(x, i, centers, scores, margin)
        for j in range(ahead, 2 * ahead, line):
            prefetch(x, (i + 1) * num_features + j)

        floor, scores[label] = norm * norm - 2 * margin, np.inf
        if label != own:
            bounds[i, own % groups] = min(bounds[i, own % groups], _bound(floor, scores[own], unit))
        for n in range(count):
            c, least = opened[n], np.float32(np.inf)
            while c < k:
                least, scores[c] = min(least, scores[c]), np.inf
                c += groups
            bounds[i, opened[n]] = _bound(floor, least, unit)
        scores[own] = np.inf
        dense.add_residual(rows, i, centers, label)
    return len(x)


@kernel
def _reset(
    labels: I32_1D,
    centers: Centers,
    products: Out[F32_2D],
    norms: F64_1D,
    unit: float,
    bounds: Out[F32_2D],
) -> None:
    index, half_squares, groups = np.uint64, centers.half_squares, bounds.shape[1]
    least = np.empty(groups, np.float32)
    for i in range(len(labels)):
        if not norms[i] < HUGE:
            bounds[i] = 0
            continue
        products[i, labels[i]] = -np.inf
        for group in range(groups):
            least[group] = half_squares[group] - products[i, group]
        for first in range(groups, len(half_squares), groups):
            for group in range(min(groups, len(half_squares) - first)):
                score = half_squares[index(first + group)] - products[i, index(first + group)]
                least[group] = score if score < least[group] else least[group]
        floor = norms[i] ** 2 - 2 * dense.margin_for(norms[i], centers)
        for group in range(groups):
            bounds[i, group] = _bound(floor, least[group], unit)
