"""Bins a rank's rows into a binned shard: in parts if threads or the budget call for it."""

from collections.abc import Iterator

import numpy as np

from flintml.comm import liveness
from flintml.compute.binned_shard import BinnedData, BinnedShard, Bins
from flintml.compute.cpu.trees.binned_shard import CpuBinnedShard
from flintml.compute.cpu.trees.binning import BinEdges
from flintml.compute.cpu.trees.chunked import ChunkedBinnedShard, spillable_chunks
from flintml.compute.cuda import Cuda
from flintml.solvers.trees.load import RawRows

# Bytes for a row, beside its bins: its scalars, what passes change, and a pass's temporaries.
_FIXED, _CHANGING, _TEMPORARY = 25, 39, 64
# And for each tree that grows on it: an entry, and what a pass lays out for that.
_ENTRY, _LAID_OUT = 8, 32
_MIN_THREAD_ROWS = 4096


def load_binned(
    rows: RawRows, edges: BinEdges, sparse: bool, trees: int, state_bytes: int
) -> BinnedShard:
    """Bin the rows, and use them up.

    ``trees`` will grow side by side on the result, and ``state_bytes`` be added for each row.
    """
    device = rows.device
    memory = rows.device.memory
    lengths = np.array(rows.matrices.lengths)
    starts, size = np.append(0, np.cumsum(lengths)), edges.dtype.itemsize
    if sparse:
        bins = np.array(rows.stored) * (4 + size) + 8 * lengths
    else:
        bins = lengths * rows.num_features * size
    changing = _CHANGING + trees * _ENTRY + state_bytes
    # Bins count twice: CSR's are joined from pieces, and dense ones get a copy by columns.
    peaks = 2 * bins + lengths * (_FIXED + changing + _TEMPORARY + trees * _LAID_OUT)

    def bin_blocks(numbers: range) -> Bins:
        if not isinstance(device, Cuda):
            return edges.bin(rows.matrices, numbers, sparse, device.threads)
        matrices = (rows.matrices.pop(n).x for n in liveness.current.get().stepping(numbers))
        count = sum(rows.stored) if sparse else rows.count * rows.num_features
        return device.bin(edges, matrices, sparse, count)

    def binned_data(first: int, end: int) -> BinnedData:
        binned = bin_blocks(range(first, end))
        run = slice(starts[first], starts[end])
        weights = None if rows.weights is None else rows.weights.view(run)
        labels, ids, held_out = (c.view(run) for c in (rows.labels, rows.ids, rows.held_out))
        return BinnedData(binned, labels, weights, ids, held_out)

    def chunks(shares: np.ndarray) -> Iterator[BinnedData]:
        """One for each run of blocks that have the same share."""
        ends = (np.flatnonzero(np.diff(shares, append=-1)) + 1).tolist()
        return map(binned_data, [0, *ends[:-1]], ends)

    shard: BinnedShard
    room = memory.free + rows.held
    if isinstance(device, Cuda):  # The host needs the bins too, if a tree hands its nodes over.
        needed = int(bins.sum()) * (1 + sparse) + rows.count * (_FIXED + 8 + trees * _ENTRY)
        needed += rows.count * (_CHANGING + state_bytes) if state_bytes else 0
        memory.require(needed, "On a GPU, the binned rows of trees", 'set device="cpu"')
        shard = device.load_binned(binned_data(0, len(lengths)))
    elif peaks.sum() + memory.work > room:
        rows.matrices.evict()
        lasting = int(bins.sum()) + rows.count * (_FIXED + changing)
        memory.require_disk(lasting - max(room - memory.work, 0))
        pieces = chunks(np.cumsum(peaks) * device.threads // memory.work)
        shard = ChunkedBinnedShard(
            spillable_chunks(pieces, memory, rows.count * changing), device.threads
        )
    elif (parts := min(device.threads, rows.count // _MIN_THREAD_ROWS)) > 1:
        pieces = chunks((starts[:-1] + lengths // 2) * parts // (rows.count + 1))
        shard = ChunkedBinnedShard((CpuBinnedShard(piece, 1) for piece in pieces), device.threads)
    else:
        shard = device.load_binned(binned_data(0, len(lengths)))
    rows.close()
    return shard
