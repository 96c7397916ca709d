"""Column sums and Gram matrices."""

import itertools
from collections.abc import Iterable

import numpy as np

from flintml.compute.block import Block, is_dense
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.products import add_gram, add_transposed_product
from flintml.compute.shift import Shifter


def sum_columns(blocks: Iterable[Block], covariance: bool) -> ColumnSums:
    blocks = iter(blocks)
    first = next(blocks)
    total = ColumnSums(first, covariance)
    shift = Shifter(total.origin)
    for block in itertools.chain([first], blocks):
        x, w = shift(block.x), block.weights
        y = np.zeros(len(block)) if block.y is None else block.y - total.label_origin
        total.scalars += w.sum(), w @ w, w @ y, (w * y) @ y
        if not (covariance or is_dense(x)):
            _add_sparse(total.sums, total.products, x.indptr, x.indices, x.data, w, y)
            continue
        add_transposed_product(total.sums, x, np.column_stack([w, w * y]))
        if covariance:
            add_gram(total.products, x, block.w)
        else:
            add_transposed_product(total.products, x * x, w[:, None])
    return total


@kernel
def _add_sparse(
    sums: np.ndarray,
    squares: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
) -> None:
    for row in range(len(weights)):
        weight, label = weights[row], labels[row]
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column, value = np.uint32(columns[entry]), values[entry]
            sums[column, 0] += weight * value
            sums[column, 1] += weight * value * label
            squares[column, 0] += weight * value * value
