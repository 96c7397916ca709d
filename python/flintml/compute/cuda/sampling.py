"""An evenly spread share of the rows on a GPU."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Matrix
from flintml.compute.cuda.blocks import CudaBlock
from flintml.compute.cuda.gpu import Gpu
from flintml.compute.cuda.kernels import WARP, Kernels


def thin_out(kernels: Kernels, blocks: Iterable[CudaBlock], stride: int) -> Iterator[CudaBlock]:
    """One row in ``stride``, copied on the GPU."""
    for block in blocks:
        if block.rows >= stride:
            yield block if stride == 1 else _copy_rows(kernels, block, stride)


def download_rows(gpu: Gpu, block: CudaBlock) -> Matrix:
    values, shape = gpu.download(block.values), (block.rows, block.num_features)
    if not block.sparse:
        return values.reshape(shape)
    return csr_array((values, gpu.download(block.columns), gpu.download(block.starts)), shape)


def _copy_rows(kernels: Kernels, block: CudaBlock, stride: int) -> CudaBlock:
    gpu, unit, rows = kernels.gpu, block.unit("sampling"), block.rows // stride
    size, columns, starts = rows * block.num_features, None, None
    if block.sparse:
        lengths = gpu.zeros(rows + 1, np.int32)
        kernels.launch(unit, "count_entries", rows, block.about(), stride, lengths[1:])
        ends = gpu.download(lengths).cumsum(dtype=np.int32)
        size = int(ends[-1])
        columns, starts = gpu.empty(size, np.int32), gpu.upload(ends)
    arrays = {
        "values": gpu.empty(size, block.values.dtype),
        "columns": columns,
        "starts": starts,
        "labels": None if block.labels is None else gpu.empty(rows),
        "weights": None if block.weights is None else gpu.empty(rows),
    }
    kernels.launch(unit, "copy_rows", WARP * rows, block.about(), stride, *arrays.values())
    return dataclasses.replace(block, rows=rows, **arrays)
