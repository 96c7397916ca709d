"""A binned shard in parts: one for each thread, or as many as a tight memory budget needs."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from flintml.comm import liveness
from flintml.compute.binned_shard import BaggingSpec, BinnedData, BinnedShard, HistogramLayout
from flintml.compute.cpu.trees.binned_shard import FIXED, CpuBinnedShard
from flintml.compute.memory import Memory
from flintml.compute.memory.arrays import ArrayStore, SpillableDict, StoredArray

T = TypeVar("T")

# Threads take parts, and histograms of their own, if a cell gets this many additions from each.
# Otherwise they take nodes.
_ADDITIONS_PER_CELL = 4


class ChunkedBinnedShard(BinnedShard):
    """A ``BinnedShard`` made of several CPU parts. Its spans have a last axis, by part."""

    def __init__(self, parts: Iterable[CpuBinnedShard], threads: int) -> None:
        self._parts = list(parts)
        self._threads = threads
        # A small tree's pass takes less time than starting a thread. These end with the shard.
        self._pool = ThreadPoolExecutor(
            threads, initializer=liveness.current.set, initargs=(liveness.current.get(),)
        )

    def restart(self) -> None:
        for part in self._parts:
            part.restart()

    def set_targets(self, layout: HistogramLayout) -> None:
        self.map_parts(lambda _, part: part.set_targets(layout))

    def bag_rows(self, bagging: BaggingSpec) -> tuple[np.ndarray, np.ndarray]:
        spans, totals = zip(*self.map_parts(lambda _, part: part.bag_rows(bagging)), strict=True)
        self._channels = totals[0].shape[1]
        return np.stack(spans, axis=-1), np.sum(totals, axis=0)

    def snapshots(self) -> list[Callable[[], tuple[BinnedData, np.ndarray]]]:
        return [part.snapshot for part in self._parts]

    def histograms(self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray) -> np.ndarray:
        occupied, shape = _occupied(spans), (slots[-1], self._channels)
        additions = (spans[:, 1] - spans[:, 0]).sum() * features.shape[1]
        many = additions >= _ADDITIONS_PER_CELL * self._threads * np.prod(shape)
        teams = max(1, min(self._threads, len(occupied))) if many else 1

        def add(team: int) -> np.ndarray:
            sums = np.zeros(shape, np.int64)
            for number, own in list(occupied.items())[team::teams]:
                self._parts[number].add_histograms(
                    own, features, slots, sums, self._threads // teams
                )
            return sums

        total, *others = self._on_threads(add, teams)
        for sums in others:
            total += sums
        return total

    def partition(self, spans: np.ndarray, rules: np.ndarray) -> np.ndarray:
        occupied = _occupied(spans)

        def middles(number: int, part: CpuBinnedShard) -> np.ndarray:
            own = occupied.get(number)
            return spans[:, 0, number] if own is None else part.partition(own, rules)

        return np.stack(self.map_parts(middles), axis=-1)

    def find_leaves(self, rules: np.ndarray, right: np.ndarray, bagging: BaggingSpec) -> np.ndarray:
        return self._reduce(np.maximum, lambda part: part.find_leaves(rules, right, bagging))

    def sum_leaves(self, scales: np.ndarray, fraction: float) -> np.ndarray:
        return self._reduce(np.add, lambda part: part.sum_leaves(scales, fraction))

    def boost(self, steps: np.ndarray, loss: str) -> np.ndarray:
        return np.sum(self.map_parts(lambda _, part: part.boost(steps, loss)), axis=0)

    def _on_threads(self, work: Callable[[int], T], threads: int) -> list[T]:
        others = [self._pool.submit(work, thread) for thread in range(1, threads)]
        try:
            return [work(0), *(other.result() for other in others)]
        except BaseException:
            wait(others)
            raise

    def _reduce(
        self, combine: np.ufunc, work: Callable[[CpuBinnedShard], np.ndarray]
    ) -> np.ndarray:
        """Combine the parts' whole numbers as they come, so that few are in memory at once."""
        threads = min(self._threads, len(self._parts))

        def share(first: int) -> np.ndarray:
            parts = liveness.current.get().stepping(self._parts[first::threads])
            return functools.reduce(combine, map(work, parts))

        return functools.reduce(combine, self._on_threads(share, threads))

    def map_parts(self, work: Callable[[int, CpuBinnedShard], T]) -> list[T]:
        count, threads = len(self._parts), min(self._threads, len(self._parts))

        def share(first: int) -> list[T]:
            numbers = liveness.current.get().stepping(range(first, count, threads))
            return [work(number, self._parts[number]) for number in numbers]

        shares = self._on_threads(share, threads)
        return [shares[number % threads][number // threads] for number in range(count)]


class _SharedStore(ArrayStore):
    _lock = threading.Lock()

    def empty(self, count: int, dtype: DTypeLike) -> StoredArray:
        with self._lock:
            return super().empty(count, dtype)


def spillable_chunks(
    chunks: Iterable[BinnedData], memory: Memory, state_bytes: int
) -> Iterator[CpuBinnedShard]:
    """Make a part of each chunk of data, which spills to disk if it must.

    What passes change takes ``state_bytes``, and has the first claim on memory, since on disk it
    would be written again and again.
    """
    fixed, changing = (_SharedStore(memory, memory.work + more) for more in (state_bytes, 0))
    for data in chunks:
        yield CpuBinnedShard(
            data, 1, SpillableDict(lambda name: fixed if name in FIXED else changing)
        )


def _occupied(spans: np.ndarray) -> dict[int, np.ndarray]:
    """The parts that have some of these nodes' entries, and their own spans."""
    numbers = np.flatnonzero((spans[:, 1] > spans[:, 0]).any(axis=0)).tolist()
    return {number: np.ascontiguousarray(spans[:, :, number]) for number in numbers}
