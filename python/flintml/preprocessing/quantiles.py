"""Exact quantiles of all ranks' columns, so the same however the rows are split.

Each rank sorts its values in runs, which can spill. The ranks then bisect the range of float64
together, and exchange only three numbers for each quantile and step.
"""

from typing import NamedTuple

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute.block import Matrix, is_dense
from flintml.compute.matrices import stack
from flintml.compute.memory import Memory
from flintml.compute.memory.arrays import ArrayStore, StoredArray

_MAX_RUN_VALUES = 1 << 23
_BYTES_PER_VALUE = 48  # while a sparse run is being sorted


class _Run(NamedTuple):
    values: StoredArray
    starts: np.ndarray  # by column
    ends: np.ndarray  # before any NaN


class SortedColumns:
    """A rank's values in each of some columns. NaN stands for no value."""

    def __init__(self, width: int, memory: Memory) -> None:
        self._store = ArrayStore(memory, reserve=0)
        self._run_values = min(memory.work // _BYTES_PER_VALUE, _MAX_RUN_VALUES)
        self._runs: list[_Run] = []
        self._zeros = np.zeros(width, np.int64)  # that sparse rows leave out
        self._waiting: list[Matrix] = []
        self._waiting_values = 0

    def add(self, x: Matrix) -> None:
        self._waiting.append(x)
        self._waiting_values += x.size
        if self._waiting_values >= self._run_values:
            self._sort_waiting()

    def quantiles(
        self, comm: Communicator, columns: np.ndarray, shares: np.ndarray, relative_error: float
    ) -> np.ndarray:
        """For each column and share, the least value that this share of all do not exceed.

        It is NaN for a column without values. As in Spark, a share within ``relative_error`` of
        either end gives that end.
        """
        self._sort_waiting()
        sizes = comm.allreduce(sum((run.ends - run.starts for run in self._runs), self._zeros))
        sizes = sizes[columns]
        places = np.where(shares >= 1 - relative_error, sizes, np.ceil(shares * sizes))
        places = np.where(shares <= relative_error, 1, places)

        high = np.where(sizes > 0, as_ordered(np.array(np.inf)), 0)
        low = -high
        while len(undecided := np.flatnonzero(low < high)):
            a, b = low[undecided], high[undecided]
            probes = from_ordered((a >> 1) + (b >> 1) + (a & b & 1))
            counts, below, above = self._around(columns[undecided], probes)
            enough = comm.allreduce(counts) >= places[undecided]
            # Each end moves to the nearest value that there is, which saves most steps.
            nearest = comm.allreduce(np.where(enough, below, -above), "max")
            high[undecided[enough]] = as_ordered(nearest[enough])
            low[undecided[~enough]] = as_ordered(-nearest[~enough])
        return np.where(sizes > 0, from_ordered(high), np.nan)

    @long_running
    def _sort_waiting(self) -> None:
        parts, self._waiting = self._waiting, []
        self._waiting_values = 0
        if not parts:
            return
        if all(map(is_dense, parts)):
            run = self._sort_dense(parts)
        else:
            run = self._sort_sparse(stack(parts))
        if len(run.values):
            self._runs.append(run)

    def _sort_dense(self, parts: list[Matrix]) -> _Run:
        width, rows = len(self._zeros), sum(map(len, parts))
        kept = self._store.empty(width * rows, np.float64)
        values = kept.view().reshape(width, rows)  # Sorting in place spares two copies.
        np.concatenate([part.T for part in parts], axis=1, out=values)
        values.sort()
        kept.write(0, values.ravel())
        starts = np.arange(width) * rows
        return _Run(kept, starts, starts + [column.searchsorted(np.nan) for column in values])

    def _sort_sparse(self, x: Matrix) -> _Run:
        stored = np.bincount(x.indices, minlength=x.shape[1])
        self._zeros += x.shape[0] - stored
        values = x.data[np.lexsort((x.data, x.indices))]
        starts = stored.cumsum() - stored
        sizes = stored - np.bincount(x.indices[np.isnan(x.data)], minlength=x.shape[1])
        return _Run(self._store.keep(values), starts, starts + sizes)

    @long_running
    def _around(
        self, columns: np.ndarray, probes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How many values are at most each probe, the largest of those, and the least other."""
        zeros = self._zeros[columns]
        counts = np.where(probes >= 0, zeros, 0)
        below = np.where(counts > 0, 0.0, -np.inf)
        above = np.where(zeros > counts, 0.0, np.inf)
        for run in self._runs:
            values, starts, ends = run.values.view(), run.starts[columns], run.ends[columns]
            after = _search(values, starts, ends, probes)
            counts += after - starts
            np.maximum(below, values[after - 1], out=below, where=after > starts)
            np.minimum(above, values.take(after, mode="clip"), out=above, where=after < ends)
        return counts, below, above


def as_ordered(values: np.ndarray) -> np.ndarray:
    """Integers in the order of these float64, with 0 for both zeros."""
    sizes = np.abs(values).view(np.int64)
    return np.where(values < 0, -sizes, sizes)


def from_ordered(integers: np.ndarray) -> np.ndarray:
    sizes = np.abs(integers).view(np.float64)
    return np.where(integers < 0, -sizes, sizes)


def _search(
    values: np.ndarray, starts: np.ndarray, ends: np.ndarray, probes: np.ndarray
) -> np.ndarray:
    """Where each probe would go in its own sorted range of values, after any that equal it."""
    places = starts.copy()
    for bit in reversed(range(int((ends - starts).max()).bit_length())):
        further = places + (1 << bit)
        moves = (further <= ends) & (values.take(further - 1, mode="clip") <= probes)
        np.copyto(places, further, where=moves)
    return places
