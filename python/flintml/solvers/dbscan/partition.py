"""Chooses each row's rank: even shares, of rows that lie together. Any choice would be correct."""

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.shuffle import sizes_by_rank
from flintml.compute.block import Matrix, is_dense

_SAMPLE_PER_RANK = 1024
_AXES = 16


def choose_ranks(comm: Communicator, x: Matrix) -> np.ndarray:
    """Each row's rank. Dense rows are split as by a kd-tree, which is built on a sample."""
    sizes = sizes_by_rank(comm, x.shape[0])
    places = sizes[: comm.rank].sum() + np.arange(x.shape[0])
    if not is_dense(x):
        return places * comm.size // max(sizes.sum(), 1)
    rng = np.random.default_rng(comm.rank)
    lots = rng.random(len(x))  # They part equal values, so that copies cannot swamp a rank.
    share = min(0.5, _SAMPLE_PER_RANK * comm.size / max(sizes.sum(), 1))
    drawn = np.flatnonzero(rng.random(len(x)) < share)
    axes = _widest_axes(comm, x[drawn])
    sample = np.concatenate(comm.allgather(np.column_stack([x[drawn][:, axes], lots[drawn]])))

    ranks = np.empty(len(x), np.int64)
    waiting = [(0, comm.size, np.arange(len(x)), sample)]
    while waiting:
        first, count, rows, sample = waiting.pop()
        if count == 1 or not len(sample):
            ranks[rows] = first + places[rows] % count
            continue
        axis = _spreads(sample[:, :-1]).argmax()
        lower = count // 2
        sample = sample[np.lexsort((sample[:, -1], sample[:, axis]))]
        cut = len(sample) * lower // count
        values, value, lot = x[rows, axes[axis]], sample[cut, axis], sample[cut, -1]
        below = (values < value) | ((values == value) & (lots[rows] < lot))
        waiting.append((first, lower, rows[below], sample[:cut]))
        waiting.append((first + lower, count - lower, rows[~below], sample[cut:]))
    return ranks


def _widest_axes(comm: Communicator, sample: np.ndarray) -> np.ndarray:
    if sample.shape[1] <= _AXES:
        return np.arange(sample.shape[1])
    spreads = _spreads(sample) if len(sample) else np.zeros(sample.shape[1])
    return np.argsort(-comm.allreduce(spreads, "max"), kind="stable")[:_AXES]


def _spreads(sample: np.ndarray) -> np.ndarray:
    """Half of each column's range, without its extremes."""
    ordered = np.sort(sample, axis=0).astype(float)
    skipped = len(sample) // 16
    return ordered[-1 - skipped] / 2 - ordered[skipped] / 2
