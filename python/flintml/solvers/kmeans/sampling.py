"""Random samples of rows that do not depend on how the rows are split or ordered.

This is Efraimidis-Spirakis sampling. A row's key comes from the seed and the row's own values, and
the smallest keys are taken, so no rank needs to know another's rows.
"""

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Matrix
from flintml.compute.matrices import stack
from flintml.compute.shard import Shard
from flintml.compute.weighted_sampling import CountMinSketch, Sample, SampleRequest, smallest_keys
from flintml.solvers.kmeans.update import gather_sparse


def sketch_copies(shard: Shard, comm: Communicator) -> CountMinSketch:
    """Count the copies of each row among all ranks, approximately."""
    return CountMinSketch(comm.allreduce(shard.count_copies()))


class RowSampler:
    """Draws rows from all ranks without replacement, call after call."""

    def __init__(
        self,
        shard: Shard,
        comm: Communicator,
        rng: np.random.Generator,
        copies: CountMinSketch,
        dense: bool,
    ) -> None:
        self._shard = shard
        self._comm = comm
        self._rng = rng
        self._dense = dense  # how the drawn rows are stored
        self._copies = copies
        self._drawn = np.empty(0, np.uint64)

    def draw(self, count: int, away_from: Matrix | None = None) -> Matrix:
        """Up to ``count`` distinct rows that were not drawn before, the same on every rank.

        With ``away_from``, a row's chance follows its squared distance to the nearest of those.
        """
        salt = self._rng.integers(2**64, dtype=np.uint64)
        mine = self._shard.sample_weighted(
            SampleRequest(count, salt, self._copies, self._drawn, away_from, self._dense)
        )
        # Only keys and hashes go to everyone. The chosen rows then travel once each.
        hashes = self._comm.allgather(mine.hashes)
        keys = np.concatenate(self._comm.allgather(mine.keys))
        sizes = np.array(list(map(len, hashes)))
        ranks = np.repeat(np.arange(len(sizes)), sizes)
        owners = np.column_stack([ranks, np.arange(len(ranks)) - (sizes.cumsum() - sizes)[ranks]])
        chosen = smallest_keys([Sample(keys, np.concatenate(hashes), owners)], count)
        self._drawn = np.append(self._drawn, chosen.hashes)
        ours = chosen.rows[:, 0] == self._comm.rank
        own_rows = mine.rows[chosen.rows[ours, 1].astype(np.intp)]
        if not self._dense:
            by_rank = np.argsort(chosen.rows[:, 0], kind="stable")
            return stack(gather_sparse(self._comm, own_rows))[np.argsort(by_rank)]
        rows = np.zeros((len(chosen.hashes), self._shard.num_features))
        rows[ours] = own_rows
        return self._comm.allreduce(rows)
