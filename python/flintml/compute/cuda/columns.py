"""Column sums and Gram matrices."""

import itertools
from collections.abc import Iterable

import numpy as np

from flintml.compute.columns import ColumnSums
from flintml.compute.cuda.blocks import CudaBlock, Origin
from flintml.compute.cuda.kernels import WARP, Kernels
from flintml.compute.cuda.products import add_grams

_RUN = 512  # dense rows that one thread adds up


def sum_columns(kernels: Kernels, blocks: Iterable[CudaBlock], covariance: bool) -> ColumnSums:
    """Sum the blocks' columns, and with ``covariance`` their Gram matrix, in one pass."""
    gpu, blocks = kernels.gpu, iter(blocks)
    first = next(blocks)
    total = ColumnSums(first.sample, covariance)
    num_features = total.num_features
    origin, label_origin = Origin(gpu, total.origin), total.label_origin
    scalars, sums = gpu.zeros(4), gpu.zeros((num_features, 1 if covariance else 3))
    gram = gpu.zeros((1, num_features + 1, num_features + 1)) if covariance else None
    for block in itertools.chain([first], blocks):
        module, rows = block.module("columns"), block.as_struct(origin)
        kernels.launch(module, "sum_scalars", block.rows // 8 + 1, rows, label_origin, scalars)
        if covariance:
            add_grams(kernels, block, origin, gram, sums, label_origin)
        else:
            threads = WARP * block.rows if block.sparse else -(-block.rows // _RUN) * num_features
            kernels.launch(module, "sum_columns", threads, rows, label_origin, _RUN, sums)

    total.scalars = gpu.download(scalars)
    if covariance:
        with_ones = gpu.download(gram)[0]
        total.products = with_ones[:-1, :-1]
        total.sums = np.column_stack([with_ones[-1, :-1], gpu.download(sums)])
    else:
        total.sums, total.products = np.hsplit(gpu.download(sums), [2])
    return total
