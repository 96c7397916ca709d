"""Products with the rows' scatter matrix, which is never formed."""

from collections.abc import Iterator

import numpy as np

from flintml.compute.block import Block, is_dense
from flintml.compute.cpu.products import add_transposed_product
from flintml.compute.shift import Shifter


def scatter_times(blocks: Iterator[Block], origin: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    from scipy.linalg.blas import dgemm

    shift, total = Shifter(origin), np.zeros(vectors.shape)
    for whole in blocks:
        for block in whole.pieces(vectors.shape[1]):
            x = shift(block.x)
            products = x @ vectors
            if is_dense(x):  # In place, since a block may be smaller than the total.
                dgemm(1.0, products.T, x.T, 1.0, total.T, trans_b=True, overwrite_c=True)
            else:
                add_transposed_product(total, x, products)
    return total
