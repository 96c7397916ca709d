"""Turns feature values into bins, on the CPU."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.array_types import F64_1D, I64_1D, U8_2D, U16_2D, U32_2D, Float_2D, Out
from flintml.compute.binned_shard import Bins
from flintml.compute.block import is_dense
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.threads import on_threads
from flintml.compute.memory.arrays import aligned
from flintml.compute.memory.blocks import BlockStore


@dataclass(frozen=True)
class BinEdges:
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
        """Bin the blocks with these ``numbers``, taking each out so that its memory is freed."""
        num_features = len(self.starts) - 1
        dtype = self.dtype
        zeros = self.zeros
        bounds = np.cumsum([0, *blocks.lengths[numbers.start : numbers.stop]])
        dense = aligned(0 if sparse else bounds[-1] * num_features, dtype).reshape(-1, num_features)
        features = np.arange(num_features)
        stored: list[tuple[np.ndarray, ...]] = [()] * len(numbers)

        def work(first: int) -> None:
            for number in range(first, len(numbers), threads):
                x = blocks.pop(numbers[number]).x
                target = dense[bounds[number] : bounds[number + 1]]
                if is_dense(x) and not sparse:
                    _search(x, features, *self._heaps, target)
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
        num_features = len(self.starts) - 1
        bins = self._of_stored(np.arange(num_features), np.zeros(num_features), self.dtype)
        return bins.astype(np.int32)

    @functools.cached_property
    def _heaps(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's thresholds as a full search tree, and where each tree starts.

        A tree's root is its entry 1, and the children of entry n are 2n and 2n + 1.
        """
        counts = np.diff(self.starts)
        sizes = 1 << np.frexp(counts)[1].astype(np.int64)
        starts, owners = np.append(0, np.cumsum(sizes)), np.repeat(np.arange(len(sizes)), sizes)
        numbers = np.arange(len(owners)) - starts[owners]
        order = ((2 * numbers + 1) * sizes[owners] >> np.frexp(numbers)[1]) - sizes[owners] - 1
        real = (numbers > 0) & (order < counts[owners])
        heaps = np.full(len(owners), np.inf)
        heaps[real] = self.thresholds[(self.starts[owners] + order)[real]]
        return heaps, starts

    def _of_stored(self, columns: np.ndarray, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        bins = np.empty((1, len(values)), dtype)
        _search(values[None], columns.astype(np.int64, copy=False), *self._heaps, bins)
        return bins[0]


@kernel
def _search(
    x: Float_2D, features: I64_1D, heaps: F64_1D, starts: I64_1D, bins: Out[U8_2D | U16_2D | U32_2D]
) -> None:
    """Four rows at a time, whose searches overlap. No step branches on a value."""
    index, last = np.uint64, len(x) - 1
    for top in range(0, len(x), 4):
        r, s, t, u = (
            index(top),
            index(min(top + 1, last)),
            index(min(top + 2, last)),
            index(min(top + 3, last)),
        )
        for j in range(len(features)):
            start = index(starts[index(features[j])])
            size = index(starts[index(features[j] + 1)]) - start
            values, a = (x[r, j], x[s, j], x[t, j], x[u, j]), index(1)
            b = c = d = level = a
            while level < size:
                a += a + index(heaps[start + a] < values[0])
                b += b + index(heaps[start + b] < values[1])
                c += c + index(heaps[start + c] < values[2])
                d += d + index(heaps[start + d] < values[3])
                level += level
            bins[r, j], bins[s, j], bins[t, j], bins[u, j] = a - size, b - size, c - size, d - size
