"""Gives all the rows of each small node to one rank, which grows its subtree alone.

A deep tree has nearly as many nodes as rows, and a histogram is far larger than a row. This way a
rank's traffic for a tree stays near the size of its own bins, however deep that tree is.
"""

import functools
from collections.abc import Iterator

import numpy as np

from flintml.comm.alltoall import alltoall
from flintml.comm.base import Communicator
from flintml.compute.binned_shard import COPY_BITS, BinnedData, BinnedShard, Bins
from flintml.solvers.trees.nodes import Nodes

_ROUND_BYTES = 32 << 20  # that a rank receives at once
_WORK_PER_BYTE = 8  # to send, receive and grow on one of them


def send_subtrees(
    shard: BinnedShard, comm: Communicator, nodes: Nodes, sizes: np.ndarray, work: int
) -> Iterator[tuple[BinnedData, np.ndarray, Nodes]]:
    """Send each node's rows to one rank, in rounds.

    Yield the rows that came to this rank, their entries, and its share of the nodes.
    """
    snapshots = shard.snapshots()
    data, _ = snapshots[0]()
    rounds = -(-sizes.sum() // (min(_ROUND_BYTES, work // _WORK_PER_BYTE) * comm.size))
    shares = np.linspace(0, sizes.sum(), rounds * comm.size + 1)
    bounds = np.searchsorted(np.cumsum(sizes) - sizes, shares)

    def part_for(first: int, rank: int) -> list[np.ndarray]:
        spans = nodes.spans[bounds[first + rank] : bounds[first + rank + 1]]
        if spans.ndim == 2:
            return _gather(*snapshots[0](), spans)
        parts = (_gather(*snapshot(), spans[:, :, i]) for i, snapshot in enumerate(snapshots))
        return list(map(np.concatenate, zip(*parts, strict=True)))

    for first in range(0, len(bounds) - 1, comm.size):
        marks, labels, weights, *stored = alltoall(comm, functools.partial(part_for, first))
        own = nodes[bounds[first + comm.rank] : bounds[first + comm.rank + 1]]
        if len(own):
            owners, count = marks >> COPY_BITS, len(marks)
            rows = np.argsort(owners, kind="stable")
            ends = np.searchsorted(owners[rows], np.arange(len(own) + 1))
            scalars = labels, None if data.weights is None else weights
            bins = _assemble(data.bins, *stored)
            yield (
                BinnedData(bins, *scalars, np.zeros(count, np.uint64), np.zeros(count, bool)),
                rows << COPY_BITS | (marks - (owners << COPY_BITS))[rows],
                Nodes(own.ids, own.totals, np.column_stack([ends[:-1], ends[1:]])),
            )


def _gather(data: BinnedData, entries: np.ndarray, spans: np.ndarray) -> list[np.ndarray]:
    own = entries[_runs(*spans.T)]
    rows = own >> COPY_BITS
    owners = np.repeat(np.arange(len(spans)), spans[:, 1] - spans[:, 0])
    weights = np.empty(0) if data.weights is None else data.weights[rows]
    marks = owners << COPY_BITS | (own - (rows << COPY_BITS))
    return [marks, data.labels[rows], weights, *_take(data.bins, rows)]


def _take(bins: Bins, rows: np.ndarray) -> list[np.ndarray]:
    if not bins.sparse:
        return [bins.values.reshape(-1, len(bins.zeros)).take(rows, axis=0).reshape(-1)]
    begins, ends = bins.starts[rows], bins.starts[rows + 1]
    stored = _runs(begins, ends)
    return [bins.values[stored], bins.columns[stored], ends - begins]


def _assemble(like: Bins, values: np.ndarray, *structure: np.ndarray) -> Bins:
    if not structure:
        return like._replace(values=values)
    columns, lengths = structure
    return Bins(values, columns, np.append(0, np.cumsum(lengths)), like.zeros)


def _runs(begins: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """All the ranges, end to end."""
    lengths = ends - begins
    return np.arange(lengths.sum()) + np.repeat(ends - np.cumsum(lengths), lengths)
