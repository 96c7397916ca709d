"""The distributed search, in which items stay where they are and queries travel.

In each round every rank shows all others some of its queries, and gets back their best items. So
the work follows the items, wherever the queries lie.
"""

import itertools
import math

import numpy as np
from scipy.sparse import csr_array

from flintml.comm.alltoall import alltoall
from flintml.comm.base import Communicator
from flintml.comm.shuffle import pack, unpack
from flintml.compute.block import Matrix, is_dense
from flintml.compute.memory import ModelSize
from flintml.compute.neighbors.approximate import ApproximateIndex
from flintml.compute.neighbors.index import Found, Index, best_of, nothing_found
from flintml.compute.neighbors.tuning import SAMPLE_QUERIES
from flintml.solvers.base import Progress

_ROUND_BYTES = 32 << 20
_CANDIDATE_BYTES = 24


def size_of_result(queries: int, k: int, param: str) -> ModelSize:
    """What a rank needs for its queries' neighbors, and for the copies that it makes of them."""
    what = f"A list of {k:,} neighbors for each of {queries:,} rows"
    return ModelSize(2 * _CANDIDATE_BYTES * queries * k, what, f"Lower {param}")


def search(
    comm: Communicator, indexes: list[Index], queries: Matrix | None, k: int, progress: Progress
) -> Found:
    """Find the k best items of this rank's queries, as positions among all ranks' items."""
    count, num_features = (0, 0) if queries is None else queries.shape
    stored = 0 if queries is None else queries.size
    own = [sum(len(index.keys) for index in indexes), count, stored, num_features]
    tunable = [index for index in indexes if isinstance(index, ApproximateIndex)]
    own += [queries is not None and not is_dense(queries), len(tunable)]
    facts = np.concatenate(comm.allgather(np.array([own])))
    items, counts, values, widths, sparse, approximate = facts.T
    if queries is None:
        queries = np.empty((0, widths.max()))
    if sparse.any():
        queries = csr_array(queries)
    if approximate.any() and counts.any():
        share = min(math.ceil(SAMPLE_QUERIES * count / counts.sum()), count)
        drawn = np.random.default_rng(comm.rank).choice(count, share, replace=False)
        sample = _gather(comm, queries[drawn])
        for index in tunable:
            index.tune(sample, k)

    # A rank holds all of a round's queries and candidates, and all ranks' for its own queries.
    candidates = _CANDIDATE_BYTES * k * max(counts.sum(), counts.max() * comm.size)
    rounds = min(math.ceil((8 * values.sum() + candidates) / _ROUND_BYTES), counts.max())
    found = nothing_found(count, k)
    for number in range(rounds):
        ends = np.append(0, np.cumsum(counts * (number + 1) // rounds - counts * number // rounds))
        some = slice(count * number // rounds, count * (number + 1) // rounds)
        best = _search_here(indexes, items[: comm.rank].sum(), _gather(comm, queries[some]), k)
        found.scores[some], _, found.rows[some] = _return_to_owners(comm, best, ends)
        progress(number + 1, (number + 1) / rounds, None)
    return found


def _gather(comm: Communicator, queries: Matrix) -> Matrix:
    values, *structure = pack(queries)
    parts = values.astype(float, copy=False), *structure
    return unpack([np.concatenate(comm.allgather(part)) for part in parts], queries)


def _search_here(indexes: list[Index], first: int, queries: Matrix, k: int) -> list[np.ndarray]:
    """The scores, keys and positions of the best among this rank's items."""
    scores, rows = nothing_found(queries.shape[0], k)
    best = [scores, rows, rows]
    starts = itertools.accumulate((len(index.keys) for index in indexes), initial=first)
    for index, start in zip(indexes if len(rows) else [], starts, strict=False):
        scores, rows = index.search(queries, k)
        new = [scores, index.keys[rows], np.where(rows < 0, -1, rows + start)]
        best = new if start == first else best_of(k, *map(np.hstack, zip(best, new, strict=True)))
    return best


def _return_to_owners(
    comm: Communicator, best: list[np.ndarray], ends: np.ndarray
) -> list[np.ndarray]:
    if comm.size == 1:
        return best
    k = best[0].shape[1]
    received = alltoall(comm, lambda rank: [array[ends[rank] : ends[rank + 1]] for array in best])
    return best_of(k, *(np.hstack(np.split(array, comm.size)) for array in received))
