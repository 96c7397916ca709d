"""Moving rows to a nearby origin, so that a large mean costs no precision.

An origin is non-zero only in columns that most rows store, so sparse rows stay sparse.
"""

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Matrix, is_dense

SAMPLE_ROWS = 63


def median_origin(x: Matrix) -> np.ndarray:
    """The first rows' median, in columns where that lies further from zero than they spread.

    A constant column becomes exactly zero about it.
    """
    return _origin(x, spreads_from_zero=1)


def far_origin(x: Matrix) -> np.ndarray:
    """Return the first rows' median in only the columns that lie far from zero: usually none."""
    return _origin(x, spreads_from_zero=100)


def usual_gaps(x: Matrix) -> np.ndarray:
    """The median gap between the first rows' distinct values. Infinite where all are the same."""
    sample = x[:SAMPLE_ROWS] if is_dense(x) else x[:SAMPLE_ROWS].toarray()
    gaps = np.diff(np.sort(sample, axis=0).astype(float), axis=0, append=np.inf)
    gaps = np.sort(np.where(gaps > 0, gaps, np.inf), axis=0)
    return gaps[np.maximum(np.isfinite(gaps).sum(axis=0) - 1, 0) // 2, np.arange(x.shape[1])]


def _origin(x: Matrix, spreads_from_zero: float) -> np.ndarray:
    sample = x[:SAMPLE_ROWS]
    columns = slice(None) if is_dense(x) else np.unique(sample.indices)
    values = np.sort(sample if is_dense(x) else sample[:, columns].toarray(), axis=0).astype(float)
    median, spread = values[len(values) // 2], values[-1] - values[0]
    origin = np.zeros(x.shape[1])
    origin[columns] = np.where(np.abs(median) > spreads_from_zero * spread, median, 0.0)
    return origin


class Shifter:
    """Gives rows in float64 about ``origin``. The result may be the input itself."""

    def __init__(self, origin: np.ndarray) -> None:
        self.origin = origin
        self._columns = np.flatnonzero(origin).astype(np.int32)

    def __call__(self, x: Matrix, widen: bool = True) -> Matrix:
        """Shift the rows.

        Unless it must ``widen`` them, float32 rows stay so if the origin is zero.
        """
        if not len(self._columns):
            return x.astype(np.float64, copy=False) if widen else x
        if is_dense(x):
            return x - self.origin
        rows, columns = x.shape[0], self._columns
        row_starts = np.arange(rows + 1, dtype=np.int32) * len(columns)
        values = np.tile(self.origin[columns], rows)
        return x - csr_array((values, np.tile(columns, rows), row_starts), shape=x.shape)
