"""From values to bins."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import is_dense
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.threads import on_threads
from flintml.compute.grove import Bins
from flintml.compute.memory.arrays import aligned
from flintml.compute.memory.blocks import BlockStore


@dataclass(frozen=True)
class Edges:
    """Each feature's rising thresholds. A value's bin is how many of them lie below it."""

    thresholds: np.ndarray
    starts: np.ndarray

    @property
    def bin_counts(self) -> np.ndarray:
        return np.diff(self.starts) + 1

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(self.bin_counts.max() - 1)

    def bin(self, blocks: BlockStore, numbers: range, sparse: bool, threads: int) -> Bins:
        """It takes these blocks out as it goes, so that their memory is freed."""
        width, dtype, zeros = len(self.starts) - 1, self.dtype, self.zeros
        bounds = np.cumsum([0, *blocks.lengths[numbers.start : numbers.stop]])
        dense = aligned(0 if sparse else bounds[-1] * width, dtype).reshape(-1, width)
        stored: list[tuple[np.ndarray, ...]] = [()] * len(numbers)

        def work(first: int) -> None:
            for number in range(first, len(numbers), threads):
                x = blocks.pop(numbers[number]).x
                target = dense[bounds[number] : bounds[number + 1]]
                if is_dense(x) and not sparse:
                    _search(x, self._padded, self.starts[:-1], self.starts[1:], target)
                    continue
                x = csr_array(x)
                bins = self._of_stored(x.indices, x.data, dtype)
                rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
                if sparse:
                    kept = bins != zeros[x.indices]
                    lengths = np.bincount(rows[kept], minlength=x.shape[0])
                    stored[number] = bins[kept], x.indices[kept].astype(np.int32), lengths
                else:
                    target[...] = zeros
                    target[rows, x.indices] = bins

        on_threads(work, threads)
        if not sparse:
            return Bins(dense.reshape(-1), np.empty(0, np.int32), np.empty(0, np.int64), zeros)
        values, columns, lengths = map(np.concatenate, zip(*stored, strict=True))
        return Bins(values, columns, np.append(0, np.cumsum(lengths)), zeros)

    @functools.cached_property
    def zeros(self) -> np.ndarray:
        width = len(self.starts) - 1
        return self._of_stored(np.arange(width), np.zeros(width), self.dtype).astype(np.int32)

    @functools.cached_property
    def _padded(self) -> np.ndarray:
        return np.append(0, self.thresholds + 0.0)  # Adding zero turns -0.0 into 0.0.

    def _of_stored(self, columns: np.ndarray, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        bins = np.empty((1, len(values)), dtype)
        _search(values[None], self._padded, self.starts[columns], self.starts[1:][columns], bins)
        return bins[0]


@kernel
def _search(
    x: np.ndarray, thresholds: np.ndarray, begins: np.ndarray, ends: np.ndarray, bins: np.ndarray
) -> None:
    """The binary searches of a whole row, in step. ``thresholds`` starts with a spare entry."""
    low, longest = np.empty(len(begins), np.int64), (ends - begins).max() if len(begins) else 0
    first_step = 1 << int(np.log2(max(longest, 1)))
    for row in range(len(x)):
        for j in range(len(low)):
            low[j] = begins[j]
        step = first_step
        while step:
            for j in range(len(low)):
                probe = min(low[j] + step, ends[j])
                # By the sign's bit, since the compiler would make a comparison a branch.
                below = np.float64(thresholds[np.uint64(probe)] - x[row, j]).view(np.int64) >> 63
                low[j] += (probe - low[j]) & below
            step >>= 1
        for j in range(len(low)):
            bins[row, j] = low[j] - begins[j]
