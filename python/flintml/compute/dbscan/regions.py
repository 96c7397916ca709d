"""Parts dense rows into compact tiles, and finds the queries that come near each."""

from collections.abc import Callable

import numpy as np

from flintml.compute.array_types import F64_2D, I64_1D, Float_2D
from flintml.compute.block import small_slices
from flintml.compute.cpu.jit import kernel
from flintml.compute.dbscan.pair_filters import middle_of

_SAMPLE_ROWS = 128
_GROUP = 32  # queries in a row, which one test of boxes can rule out together
_MARGIN = 1 + 1e-9  # for the rounding of bounds


def split_rows(x: np.ndarray, most: int) -> list[np.ndarray]:
    """Split rows into compact tiles of at most ``most``, and return each tile's row numbers.

    A cut runs between two means, and so seldom through a cluster.
    """
    tiles, waiting = [], [np.arange(len(x))]
    while waiting:
        rows = waiting.pop()
        if len(rows) <= most:
            tiles.append(rows)
            continue
        with np.errstate(all="ignore"):  # Any cut is correct, even one by NaNs.
            origin, direction = _bisector(x[rows[:: len(rows) // _SAMPLE_ROWS + 1]])
            pieces = small_slices(len(rows), x.shape[1])
            sides = np.concatenate([(x[rows[piece]] - origin) @ direction for piece in pieces])
            least = max(len(rows) // 8, (most + 3) // 4)
            cut = min(max(int(np.count_nonzero(sides < 0)), least), len(rows) - least)
        rows = rows[np.argpartition(sides, cut)]
        waiting += rows[cut:], rows[:cut]
    return tiles if len(x) else []


def _bisector(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = sample.mean(axis=0, dtype=float)
    sample = sample - mean
    origin, direction = np.zeros_like(mean), sample[0]
    for _ in range(4):
        beyond = (sample - origin) @ direction > 0
        if not 0 < (count := np.count_nonzero(beyond)) < len(sample):
            break
        total = beyond @ sample
        high, low = total / count, -total / (len(sample) - count)
        origin, direction = (high + low) / 2, high - low
    return mean + origin, direction


class Region:
    """A box and a ball, each of which holds all that is within eps of a tile's rows."""

    def __init__(self, x: np.ndarray, limit: float) -> None:
        center = middle_of(x)
        with np.errstate(over="ignore"):
            radius = np.sqrt(np.square(x - center).sum(axis=1).max()) + np.sqrt(limit)
            self.limits = limit * _MARGIN, radius**2 * _MARGIN
        self.points = np.array([x.min(axis=0), x.max(axis=0), center])


def finder(queries: np.ndarray) -> Callable[[Region, np.ndarray, int], np.ndarray]:
    """Gives the queries that are in a region, among those whose score is above a floor."""
    starts = np.arange(0, len(queries), _GROUP)
    lows, highs = (way.reduceat(queries, starts).astype(float) for way in (np.minimum, np.maximum))

    def find(region: Region, scores: np.ndarray, floor: int) -> np.ndarray:
        return _inside(queries, lows, highs, region.points, *region.limits, scores, floor)

    return find


@kernel
def _inside(
    queries: Float_2D,
    lows: F64_2D,
    highs: F64_2D,
    points: F64_2D,
    box_limit: float,
    ball_limit: float,
    scores: I64_1D,
    floor: int,
) -> np.ndarray:
    low, high, center = points[0], points[1], points[2]
    rows, found = np.empty(len(queries), np.int64), 0
    for group in range(len(lows)):
        to_box = 0.0
        for j in range(len(low)):
            gap = max(max(low[j] - highs[group, j], lows[group, j] - high[j]), 0.0)
            to_box += gap * gap
        if to_box > box_limit:
            continue
        for i in range(group * _GROUP, min((group + 1) * _GROUP, len(queries))):
            if scores[i] > floor:
                to_box, to_center = 0.0, 0.0
                for j in range(len(low)):
                    value = np.float64(queries[i, j])
                    gap = max(max(low[j] - value, value - high[j]), 0.0)
                    to_box, to_center = to_box + gap * gap, to_center + (value - center[j]) ** 2
                rows[found] = i
                found += to_box <= box_limit and to_center <= ball_limit
    return rows[:found]
