"""Skips the centres that cannot have become a row's nearest, by the triangle inequality.

Each row keeps, per group of centres, a lower bound on its distance to those that are not its own.
A bound falls by as much as its centres move. With a centre to a group this is Elkan's method, and
with one group Hamerly's. Bounds are float32 and always rounded down, so no result changes.
"""

import numpy as np

from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.nearest.dense import DenseSearch

_MEMORY_SHARE = 0.2  # of the rows' own bytes
# A distance on its own costs this many of those in a matrix product.
_LONE_DISTANCE_COST = 4
_MIN_PRODUCTS_PER_ROW = 1000  # Below this, ranking all centres is as quick as keeping bounds.
_DOWN, _UP, _TINY, _HUGE = 1 - 2.0**-21, 1 + 2.0**-21, 1e-30, 1e30


class Drift:
    """How far the centres moved last, in a unit that keeps distances within float32's range."""

    def __init__(self, centres: np.ndarray) -> None:
        self.scale = 1 / max(float(np.ptp(centres, axis=0).max()), 1e-300)
        self._centres = centres
        self._moves = np.zeros(len(centres), np.float32)

    def advance(self, centres: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            moves = np.linalg.norm((centres - self._centres) * self.scale, axis=1)
            self._centres, self._moves = centres, (moves * _UP + _TINY).astype(np.float32)

    def by_group(self, size: int) -> np.ndarray:
        return np.maximum.reduceat(self._moves, np.arange(0, len(self._moves), size))

    def new_bounds(self, x: Matrix) -> "RowBounds | None":
        """None where they would not pay. Update them once after every ``advance``."""
        k = len(self._centres)
        if not is_dense(x) or k * x.shape[1] < _MIN_PRODUCTS_PER_ROW:
            return None
        affordable = int(_MEMORY_SHARE * x[0].nbytes / 4) - 1  # The label takes one.
        return RowBounds(self, len(x), k, -(-k // affordable)) if affordable > 0 else None


class RowBounds:
    """The labels and bounds of one block's rows."""

    def __init__(self, drift: Drift, rows: int, k: int, group_size: int) -> None:
        self._drift = drift
        self._size = group_size
        self._labels = np.zeros(rows, np.int32)
        self._bounds = np.zeros((rows, -(-k // group_size)), np.float32)
        self.nbytes = self._labels.nbytes + self._bounds.nbytes

    def update(self, x: np.ndarray, search: DenseSearch) -> np.ndarray:
        """Each row's nearest centre. Rows with many centres in doubt are ranked anew."""
        state, scale = (self._labels, self._bounds, self._size), self._drift.scale
        doubtful = _follow(x, search.centres, self._drift.by_group(self._size), scale, *state)
        if len(doubtful):
            ranking = search.rank(x if len(doubtful) == len(x) else x[doubtful])
            _reset(doubtful, *ranking, search.half_squares, scale / search.scale, *state)
        return self._labels


@kernel
def _follow(
    x: np.ndarray,
    centres: np.ndarray,
    moves: np.ndarray,
    scale: float,
    labels: np.ndarray,
    all_bounds: np.ndarray,
    size: int,
) -> np.ndarray:
    def distance(row: np.ndarray, centre: np.ndarray) -> float:
        square = 0.0
        for j in range(len(row)):
            square += (row[j] - centre[j]) ** 2
        return square

    doubtful, count = np.empty(len(x), np.intp), 0
    open_groups, group_of = np.empty(len(moves) + 1, np.uint32), np.arange(len(centres)) // size
    for i in range(len(x)):
        row, bounds, label = x[i], all_bounds[i], labels[i]
        best = distance(row, centres[label])
        reach, opened = np.float32(np.sqrt(best) * scale * _UP), np.uint64(0)
        for group in range(len(bounds)):
            bounds[group] = bounds[group] * np.float32(_DOWN) - moves[group]
        for group in range(len(bounds)):  # No branch here, since none could be predicted.
            open_groups[opened] = group
            opened += np.uint64(bounds[group] <= reach)
        if opened * size * _LONE_DISTANCE_COST > len(centres):
            doubtful[count] = i
            count += 1
            continue
        for group in open_groups[:opened]:
            bounds[group] = _HUGE
            for c in range(group * size, min((group + 1) * size, len(centres))):
                if c != label:
                    loser, square = c, distance(row, centres[c])
                    if square < best or (square == best and c < label):
                        loser, label, square, best = label, c, best, square
                    bound = np.sqrt(square) * scale * _DOWN - _TINY
                    bounds[group_of[loser]] = min(bounds[group_of[loser]], bound)
        labels[i] = label
    return doubtful[:count]


@kernel
def _reset(
    rows: np.ndarray,
    new_labels: np.ndarray,
    products: np.ndarray,
    floors: np.ndarray,
    half_squares: np.ndarray,
    scale: float,
    labels: np.ndarray,
    all_bounds: np.ndarray,
    size: int,
) -> None:
    lowest = np.empty(len(half_squares))
    for i, row in enumerate(rows):
        for c in range(len(lowest)):
            square = floors[i] + 2 * np.float64(half_squares[c] - products[i, c])
            # This is false for the NaN of a row that overflowed.
            lowest[c] = np.sqrt(square if square > 0 else 0.0) * scale * _DOWN - _TINY
        lowest[new_labels[i]] = _HUGE
        labels[row], all_bounds[row] = new_labels[i], _HUGE
        for offset in range(size):
            for group, value in enumerate(lowest[offset::size]):
                all_bounds[row, group] = min(all_bounds[row, group], value)
