"""Bins rows on a GPU, where their bins then stay."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.binned_shard import Bins
from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.cpu.trees.binning import BinEdges
from flintml.compute.cuda.blocks import stream
from flintml.compute.cuda.kernels import Kernels, Struct

_STREAMED_BYTES = 64 << 20


def bin_rows(
    kernels: Kernels, edges: BinEdges, matrices: Iterable[Matrix], sparse: bool, size: int
) -> Bins:
    """Bin the rows into device arrays that have room for ``size`` bins.

    Sparse bins have the rows' own structure, so a stored value may lie in the bin of zero.
    """
    gpu, limit = kernels.gpu, min(_STREAMED_BYTES, kernels.budget.block_bytes)
    values, columns = gpu.empty(size, edges.dtype), gpu.empty(size if sparse else 0, np.int32)
    search = Struct(gpu.upload(edges.thresholds), gpu.upload(edges.starts), edges.dtype.itemsize)
    lengths, end = [np.zeros(int(sparse), np.int64)], 0

    def blocks() -> Iterator[Block]:
        for x in matrices:
            if sparse:
                x = csr_array(x)
                lengths.append(np.diff(x.indptr))
            if x.shape[0]:
                yield Block(x)

    # Only neighbors of one form are joined, so that the rows keep their order.
    for _, alike in itertools.groupby(blocks(), lambda block: (is_dense(block.x), block.x.dtype)):
        for block in stream(gpu, alike, limit):
            module, shared = block.module("binning"), (block.as_struct(), search, values[end:])
            count = block.values.size if sparse else block.rows * block.num_features
            if not sparse:
                kernels.launch(module, "bin_all", count, *shared)
            elif count:
                kernels.launch(module, "bin_stored", count, *shared, columns[end:])
            end += count
    starts = gpu.upload(np.cumsum(np.concatenate(lengths)))
    return Bins(values[:end], columns[:end], starts, edges.zeros)
