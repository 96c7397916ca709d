"""Column sums and Gram matrices."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from flintml.compute.array_types import F64_1D, F64_2D, Float_2D, Out
from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.products import (
    SMALL_GRAM,
    Csr,
    add_gram,
    add_transposed_product,
    csr_arrays,
)
from flintml.compute.cpu.threads import MAX_FED_THREADS, blas_threads
from flintml.compute.shift import Shifter

_MIN_SHARED_WIDTH = 48  # A narrower Gram matrix takes less than handing its rows to a thread.


def sum_columns(blocks: Iterable[Block], covariance: bool, threads: int = 1) -> ColumnSums:
    """Sum the blocks' columns, and with ``covariance`` their Gram matrix, in one pass.

    Threads read a few blocks behind, so their source must not use its buffers again.
    """
    blocks = iter(blocks)
    first = next(blocks)
    total, blocks = ColumnSums(first, covariance), itertools.chain([first], blocks)
    # BLAS shares a large product among its own threads well enough.
    if threads > 1 and covariance and _MIN_SHARED_WIDTH <= total.num_features <= SMALL_GRAM:
        _add_on_threads(total, blocks, min(threads, MAX_FED_THREADS))
    else:
        add_blocks(total, blocks)
    if covariance and total.num_features <= SMALL_GRAM:
        total.products = np.tril(total.products)
    return total


def add_blocks(total: ColumnSums, blocks: Iterable[Block]) -> ColumnSums:
    """Add the blocks to ``total`` on this thread, and return it."""
    adder = _Adder(total, in_place=total.num_features >= _MIN_SHARED_WIDTH)
    for block in blocks:
        adder.add(block)
    return total


def _add_on_threads(total: ColumnSums, blocks: Iterator[Block], threads: int) -> None:
    """This thread only fetches. The others take turns, so every run adds in the same order."""
    adders = [_Adder(total.blank(), in_place=False) for _ in range(threads)]
    pending: deque[Future] = deque()
    with blas_threads(1), ExitStack() as stack:
        pools = [stack.enter_context(ThreadPoolExecutor(1)) for _ in adders]
        for block, pool, adder in zip(blocks, itertools.cycle(pools), itertools.cycle(adders)):
            if len(pending) == 2 * threads:
                pending.popleft().result()
            pending.append(pool.submit(adder.add, block))
        for future in pending:
            future.result()
    total.merge(adder.total for adder in adders)


class _Adder:
    def __init__(self, total: ColumnSums, in_place: bool) -> None:
        self.total = total
        self._in_place = in_place
        self._shift = Shifter(total.origin)
        self._ones = np.ones(0)

    def add(self, block: Block) -> None:
        total, rows = self.total, len(block)
        if len(self._ones) < rows:
            self._ones = np.ones(rows)
        w = self._ones[:rows] if block.w is None else block.w
        total.scalars[:2] += rows if block.w is None else (w.sum(), w @ w)
        factors = [w]  # for each column of ``total.sums``
        if block.y is not None:
            y = block.y - total.label_origin if total.label_origin else block.y
            factors.append(y if block.w is None else w * y)
            total.scalars[2:] += w @ y, factors[1] @ y
        if total.covariance:
            self._add_products(self._shift(block.x), block.w, factors)
            return
        w, wy = w.astype(float), np.zeros(rows) if block.y is None else factors[1].astype(float)
        if is_dense(block.x):
            sums = _sum_dense(np.ascontiguousarray(block.x), total.origin, w, wy)
            total.sums += sums[:2].T
            total.products[:, 0] += sums[2]
        else:
            _add_sparse(total.sums, total.products, csr_arrays(self._shift(block.x)), w, wy)

    def _add_products(self, x: Matrix, w: np.ndarray | None, factors: list[np.ndarray]) -> None:
        add_gram(self.total.products, x, w, self._in_place)
        for column, factor in enumerate(factors):
            add_transposed_product(self.total.sums[:, column : column + 1], x, factor[:, None])


@kernel
def _sum_dense(x: Float_2D, origin: F64_1D, w: F64_1D, wy: F64_1D) -> np.ndarray:
    """Sum w·x, w·y·x and w·x², reading four places at once as ``dense_logistic`` explains."""
    rows, num_features = x.shape
    quarter, result = rows // 4, np.zeros((3, num_features))
    sums, with_label, squares = result[0], result[1], result[2]
    for i in range(quarter):
        k, m, n = i + quarter, i + 2 * quarter, i + 3 * quarter
        wa, wb, wc, wd, ya, yb, yc, yd = w[i], w[k], w[m], w[n], wy[i], wy[k], wy[m], wy[n]
        for j in range(num_features):
            a, b = x[i, j] - origin[j], x[k, j] - origin[j]
            c, d = x[m, j] - origin[j], x[n, j] - origin[j]
            sums[j] += wa * a + wb * b + wc * c + wd * d
            with_label[j] += ya * a + yb * b + yc * c + yd * d
            squares[j] += wa * a * a + wb * b * b + wc * c * c + wd * d * d
    for i in range(4 * quarter, rows):
        for j in range(num_features):
            a = x[i, j] - origin[j]
            sums[j] += w[i] * a
            with_label[j] += wy[i] * a
            squares[j] += w[i] * a * a
    return result


@kernel
def _add_sparse(sums: Out[F64_2D], squares: Out[F64_2D], x: Csr, w: F64_1D, wy: F64_1D) -> None:
    starts, columns, values = x
    for row in range(len(w)):
        weight, weighted_label = w[row], wy[row]
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column, value = np.uint32(columns[entry]), values[entry]
            sums[column, 0] += weight * value
            sums[column, 1] += weighted_label * value
            squares[column, 0] += weight * value * value
