"""Rows race with exponential times that follow from a salt and the row's own values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from flintml.compute.block import Matrix
from flintml.compute.matrices import stack, stored_as

Piece = TypeVar("Piece")


class Sample(NamedTuple):
    times: np.ndarray
    hashes: np.ndarray
    rows: Matrix


class CountMinSketch:
    """A count-min sketch of how often each row occurs.

    Copies of a row share one random number, so they race once, at the rate of them all.
    """

    TABLES, BUCKETS = 3, 1 << 16

    def __init__(self, counts: np.ndarray) -> None:
        self.counts = counts
        self.rows = int(counts.sum()) // self.TABLES
        crowding = np.median(counts)  # what unrelated rows add to a bucket
        self.noise = float(crowding + 2 * np.sqrt(crowding))

    def estimate(self, hashes: np.ndarray) -> np.ndarray:
        return np.maximum(self.counts[self.slots(hashes)].min(axis=0) - self.noise, 1.0)

    @classmethod
    def slots(cls, hashes: np.ndarray) -> np.ndarray:
        tables = np.arange(cls.TABLES)[:, None]
        bits = (hashes >> (16 * tables).astype(np.uint64)) % np.uint64(cls.BUCKETS)
        return bits.astype(np.intp) + tables * cls.BUCKETS


@dataclass(frozen=True)
class SampleRequest:
    """With ``away_from``, a row's speed follows its squared distance to the nearest of those."""

    places: int
    salt: np.uint64
    copies: CountMinSketch
    barred: np.ndarray  # hashes
    away_from: Matrix | None
    dense: bool = True  # how the winners come, and ``away_from``. See ``Shard.sparse_lloyd``.

    def run(
        self,
        pieces: Iterable[Piece],
        num_features: int,
        beating: Callable[[Piece, float], Sample],
        take: Callable[[Piece, np.ndarray], Matrix],
    ) -> Sample:
        """``beating`` numbers a piece's rows that beat a time, and ``take`` gives their values."""
        none = stored_as(np.empty((0, num_features)), self.dense)
        best = Sample(np.empty(0), np.empty(0, np.uint64), none)
        for piece in pieces:
            fast = beating(piece, best.times[-1] if len(best.times) == self.places else np.inf)
            allowed = ~np.isin(fast.hashes, self.barred)
            if allowed.any():
                new = smallest_keys([Sample(*(field[allowed] for field in fast))], self.places)
                rows = stored_as(take(piece, new.rows), self.dense)
                best = smallest_keys([best, new._replace(rows=rows)], self.places)
        return best


def smallest_keys(groups: list[Sample], count: int) -> Sample:
    """The fastest distinct entrants, in order."""
    times, hashes, rows = map(stack, zip(*groups, strict=True))
    distinct = np.unique(hashes, return_index=True)[1]
    order = distinct[np.argsort(times[distinct], kind="stable")[:count]]
    return Sample(times[order], hashes[order], rows[order])
