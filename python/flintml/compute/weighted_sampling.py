"""Weighted sampling without replacement, by the method of Efraimidis and Spirakis.

Each row gets the key -log(u) / weight, and the smallest keys are the sample. The uniform number u
follows from a salt and the row's own values, so the sample is the same however rows are split.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from flintml.compute.block import Matrix
from flintml.compute.matrices import stack, stored_as

Piece = TypeVar("Piece")


class Sample(NamedTuple):
    """Sampled rows, with the key and the hash of each."""

    keys: np.ndarray
    hashes: np.ndarray
    rows: Matrix


class CountMinSketch:
    """A count-min sketch of how often each row occurs.

    Copies of a row share one random number, so they get one key, with the weight of them all.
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
    """What to sample: up to ``size`` distinct rows whose hashes are not ``excluded``.

    With ``away_from``, a row's weight follows its squared distance to the nearest of those.
    """

    size: int
    salt: np.uint64
    copies: CountMinSketch
    excluded: np.ndarray  # hashes
    away_from: Matrix | None
    dense: bool = True  # how the sample and ``away_from`` are stored: see ``Shard.sparse_lloyd``

    def run(
        self,
        pieces: Iterable[Piece],
        num_features: int,
        below: Callable[[Piece, float], Sample],
        take: Callable[[Piece, np.ndarray], Matrix],
    ) -> Sample:
        """Keep the rows with the smallest keys, piece by piece.

        ``below`` numbers a piece's rows whose keys are below a threshold, and ``take`` gives their
        values.
        """
        none = stored_as(np.empty((0, num_features)), self.dense)
        best = Sample(np.empty(0), np.empty(0, np.uint64), none)
        for piece in pieces:
            found = below(piece, best.keys[-1] if len(best.keys) == self.size else np.inf)
            allowed = ~np.isin(found.hashes, self.excluded)
            if allowed.any():
                new = smallest_keys([Sample(*(field[allowed] for field in found))], self.size)
                rows = stored_as(take(piece, new.rows), self.dense)
                best = smallest_keys([best, new._replace(rows=rows)], self.size)
        return best


def smallest_keys(groups: list[Sample], count: int) -> Sample:
    """Merge samples into the ``count`` distinct rows with the smallest keys, in order."""
    keys, hashes, rows = map(stack, zip(*groups, strict=True))
    distinct = np.unique(hashes, return_index=True)[1]
    order = distinct[np.argsort(keys[distinct], kind="stable")[:count]]
    return Sample(keys[order], hashes[order], rows[order])
