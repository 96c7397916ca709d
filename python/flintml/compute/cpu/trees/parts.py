"""A grove that is too large for its budget, as parts of which one at a time is worked on."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from flintml.comm import pulse
from flintml.compute.cpu.trees.grove import FIXED, HostGrove
from flintml.compute.grove import Draw, Grove, Table, Tally
from flintml.compute.memory import Memory
from flintml.compute.memory.arrays import Shelf, Store


class PartedGrove(Grove):
    """Spans have a last axis, by part. What passes change takes ``state_bytes``, and has the first
    claim on memory, since on disk it would be written again and again."""

    def __init__(
        self, tables: Iterable[Table], threads: int, memory: Memory, state_bytes: int
    ) -> None:
        fixed, changing = Store(memory, memory.work + state_bytes), Store(memory, memory.work)
        self._parts = [
            HostGrove(table, threads, Shelf(lambda name: fixed if name in FIXED else changing))
            for table in tables
        ]

    def restart(self) -> None:
        for part in self._parts:
            part.restart()

    def aim(self, tally: Tally) -> None:
        self._channels = tally.channels
        for part in self._each():
            part.aim(tally)

    def draw(self, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        spans, totals = zip(*(part.draw(draw) for part in self._each()), strict=True)
        return np.stack(spans, axis=-1), np.sum(totals, axis=0)

    def snapshots(self) -> list[Callable[[], tuple[Table, np.ndarray]]]:
        return [part.snapshot for part in self._parts]

    def histograms(self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray) -> np.ndarray:
        sums = np.zeros((slots[-1], self._channels), np.int64)
        for number, own in _occupied(spans):
            self._parts[number].add_histograms(own, features, slots, sums)
        return sums

    def partition(self, spans: np.ndarray, rules: np.ndarray) -> np.ndarray:
        middles = spans[:, 0].copy()
        for number, own in _occupied(spans):
            middles[:, number] = self._parts[number].partition(own, rules)
        return middles

    def sum_leaves(self, rules: np.ndarray, right: np.ndarray, draw: Draw) -> np.ndarray:
        sums = np.zeros((len(rules), 3))  # One running total, as in a whole grove, for its bits.
        for part in self._each():
            part.add_leaves(rules, right, draw, sums)
        return sums

    def boost(self, steps: np.ndarray, loss: str) -> np.ndarray:
        return np.sum([part.boost(steps, loss) for part in self._each()], axis=0)

    def _each(self) -> Iterator[HostGrove]:
        return pulse.current.get().stepping(self._parts)


def _occupied(spans: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The parts that have some of these nodes' entries, and their own spans."""
    for number in np.flatnonzero((spans[:, 1] > spans[:, 0]).any(axis=0)).tolist():
        yield number, np.ascontiguousarray(spans[:, :, number])
