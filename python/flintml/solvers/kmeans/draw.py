"""Random draws of rows that do not depend on how the rows are split or ordered.

A row's random number comes from the seed and the row's own values. Rows race with exponential
times, and the fastest win, so no rank needs to know another's rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Block, is_dense
from flintml.compute.hashing import RowHasher, mix
from flintml.compute.nearest import Assignment
from flintml.compute.shard import Shard


class _Entrants(NamedTuple):
    times: np.ndarray
    hashes: np.ndarray
    rows: np.ndarray


class RowSampler:
    def __init__(self, shard: Shard, comm: Communicator, rng: np.random.Generator) -> None:
        self._shard = shard
        self._comm = comm
        self._rng = rng
        self._hash = RowHasher(shard.width)
        self._copies = _CopyCounter(shard, comm, self._hash)
        self._drawn = np.empty(0, np.uint64)

    def draw(self, count: int, away_from: np.ndarray | None = None) -> np.ndarray:
        """Up to ``count`` distinct rows that were not drawn before, the same on every rank.

        With ``away_from``, a row's chance follows its squared distance to the nearest of those.
        """
        salt = self._rng.integers(2**64, dtype=np.uint64)
        shares = self._shard.map(lambda blocks: self._race(blocks, count, salt, away_from))
        mine = _fastest(shares, count)
        # Only times and hashes go to everyone. The winning rows then travel once each.
        hashes = self._comm.allgather(mine.hashes)
        times = np.concatenate(self._comm.allgather(mine.times))
        owners = np.array([(rank, i) for rank, own in enumerate(hashes) for i in range(len(own))])
        winners = _fastest([_Entrants(times, np.concatenate(hashes), owners.reshape(-1, 2))], count)
        self._drawn = np.append(self._drawn, winners.hashes)
        rows = np.zeros((len(winners.hashes), self._shard.width))
        ours = winners.rows[:, 0] == self._comm.rank
        rows[ours] = mine.rows[winners.rows[ours, 1].astype(np.intp)]
        return self._comm.allreduce(rows)

    def _race(
        self, blocks: Iterator[Block], count: int, salt: np.uint64, away_from: np.ndarray | None
    ) -> _Entrants:
        best = _Entrants(np.empty(0), np.empty(0, np.uint64), np.empty((0, self._shard.width)))
        assignment = None if away_from is None else Assignment(away_from)
        for whole in blocks:
            for block in whole.pieces(1 if away_from is None else len(away_from)):
                hashes = self._hash(block.x)
                rates = self._copies.estimate(hashes)
                if assignment is not None:
                    rates *= np.maximum(assignment.add(block.x, block.weights)[1], 1e-300)
                uniform = ((mix(hashes ^ salt) >> np.uint64(12)) + 0.5) / 2**52
                times = -np.log(uniform) / rates
                to_beat = best.times[-1] if len(best.times) == count else np.inf
                fast = np.flatnonzero(times < to_beat)
                fast = fast[~np.isin(hashes[fast], self._drawn)]
                if len(fast):
                    new = _fastest([_Entrants(times[fast], hashes[fast], fast)], count)
                    rows = block.x[new.rows]
                    new = new._replace(rows=rows if is_dense(rows) else rows.toarray())
                    best = _fastest([best, new], count)
        return best


def _fastest(groups: list[_Entrants], count: int) -> _Entrants:
    """The fastest distinct entrants, in order."""
    times, hashes, rows = (np.concatenate(field) for field in zip(*groups, strict=True))
    distinct = np.unique(hashes, return_index=True)[1]
    order = distinct[np.argsort(times[distinct], kind="stable")[:count]]
    return _Entrants(times[order], hashes[order], rows[order])


class _CopyCounter:
    """A count-min sketch of how often each row occurs.

    Copies of a row share one random number, so they race once, at the rate of them all.
    """

    _TABLES, _BUCKETS = 3, 1 << 16

    def __init__(self, shard: Shard, comm: Communicator, hasher: RowHasher) -> None:
        def count(blocks: Iterator[Block]) -> np.ndarray:
            counts = np.zeros(self._TABLES * self._BUCKETS, np.int64)
            for block in blocks:
                np.add.at(counts, self._slots(hasher(block.x)).ravel(), 1)
            return counts

        self._counts = comm.allreduce(shard.sum(count))
        crowding = np.median(self._counts)  # what unrelated rows add to a bucket
        self._noise = crowding + 2 * np.sqrt(crowding)

    def estimate(self, hashes: np.ndarray) -> np.ndarray:
        return np.maximum(self._counts[self._slots(hashes)].min(axis=0) - self._noise, 1.0)

    def _slots(self, hashes: np.ndarray) -> np.ndarray:
        tables = np.arange(self._TABLES)[:, None]
        bits = (hashes >> (16 * tables).astype(np.uint64)) % np.uint64(self._BUCKETS)
        return bits.astype(np.intp) + tables * self._BUCKETS
