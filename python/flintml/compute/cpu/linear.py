"""A linear model's loss, gradient and Hessian."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from flintml.compute.block import Block, Matrix, is_dense, small_slices
from flintml.compute.cpu.dense_logistic import DenseLogisticSums
from flintml.compute.cpu.products import add_gram, add_transposed_product, multiply
from flintml.compute.cpu.rows import CpuRows
from flintml.compute.cpu.sampling import thin_out
from flintml.compute.cpu.sparse_logistic import SparseLogisticSums
from flintml.compute.losses import BinomialLoss, Loss, MultinomialLoss
from flintml.compute.shift import Shifter

Parts = Iterator[tuple[Block, Matrix]]


class CpuLinearPasses:
    """The ``LinearPasses`` of rows on the host."""

    def __init__(self, rows: CpuRows, loss: Loss, origin: np.ndarray) -> None:
        self._rows = rows
        self.loss = loss
        self._shift = Shifter(origin)
        self._num_features = rows.num_features
        self._narrow: Callable[[Matrix], Matrix] = lambda x: x

    def narrow(self, columns: np.ndarray) -> None:
        self._num_features, self._narrow = len(columns), _Narrower(columns, self._rows.num_features)

    def gradient(self, coefficients: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        if isinstance(self.loss, BinomialLoss):
            model, intercept = coefficients[0], intercepts[0]
            return self._rows.sum(lambda blocks: self._binomial(blocks, model, intercept))
        matrix = np.ascontiguousarray(coefficients.T)
        return self._rows.sum(lambda blocks: self._gradient(self._read(blocks), matrix, intercepts))

    def hessian(
        self, coefficients: np.ndarray, intercepts: np.ndarray, stride: int = 1
    ) -> np.ndarray:
        matrix = np.ascontiguousarray(coefficients.T)

        def work(pairs: Iterator[tuple[int, Block]]) -> np.ndarray:
            blocks = thin_out(pairs, stride) if stride > 1 else (block for _, block in pairs)
            return self._hessian(self._read(blocks), matrix, intercepts)

        return stride * np.sum(self._rows.map_numbered(work), axis=0)

    def _read(self, blocks: Iterator[Block], widen_dense: bool = True) -> Parts:
        for whole in blocks:
            for block in whole.pieces(self.loss.outputs):
                x = self._shift(block.x, widen_dense or not is_dense(block.x))
                yield block, self._narrow(x)

    def _binomial(self, blocks: Iterator[Block], model: np.ndarray, intercept: float) -> np.ndarray:
        totals = np.zeros(self._num_features + 2)
        sums: dict[bool, DenseLogisticSums | SparseLogisticSums] = {}
        for block, x in self._read(blocks, widen_dense=False):
            if (dense := is_dense(x)) not in sums:
                sums[dense] = (DenseLogisticSums if dense else SparseLogisticSums)(model, intercept)
            totals[0] += sums[dense].add(x, block)
        for part in sums.values():
            totals[1:] += part.gradient
        return totals

    def _gradient(self, parts: Parts, matrix: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        size, scaled = (self._num_features + 1) * self.loss.outputs, self.loss.has_scale
        totals = np.zeros(1 + size + scaled)
        gradient = totals[1 : 1 + size].reshape(self._num_features + 1, -1)
        for block, x in parts:
            margins = multiply(x, matrix) + intercepts
            losses, slopes = self.loss.value_and_gradient(margins, block.labels)
            if scaled:
                totals[-1] += block.weights @ self.loss.by_scale(slopes)
            if block.w is not None:
                losses, slopes = losses * block.w, slopes * block.w[:, None]
            totals[0] += losses.sum()
            add_transposed_product(gradient[:-1], x, slopes)
            gradient[-1] += slopes.sum(axis=0)
        return totals

    def _hessian(self, parts: Parts, matrix: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        outputs, size = self.loss.outputs, self._rows.num_features + 1
        total = np.zeros((outputs * size, outputs * size))
        for block, x in parts:
            curvature = self.loss.hessian(multiply(x, matrix) + intercepts, block.labels)
            weights = block.weights
            if isinstance(self.loss, MultinomialLoss):
                x = _with_ones(x)
                for rows in small_slices(len(block), outputs * size):
                    add_gram(total, _rowwise_kronecker(curvature[rows], x[rows]), weights[rows])
            else:
                _add_weighted_gram(total, x, weights * curvature[:, 0])
        if not isinstance(self.loss, MultinomialLoss):
            return np.tril(total)[None]
        first, second = np.tril_indices(outputs)
        pairs = -np.tril(total.reshape(outputs, size, outputs, size)[first, :, second])
        # p·(1 - p) is the sum of p's products with the others. As p - p² it would be rounded away.
        for output, own in enumerate(np.flatnonzero(first == second)):
            pairs[own] = -pairs[(first == output) != (second == output)].sum(axis=0)
        return pairs


class _Narrower:
    """Keeps only some columns of rows whose others hold zeros."""

    def __init__(self, columns: np.ndarray, num_features: int) -> None:
        self._columns = columns
        # A zero that is stored in another column goes to the first, where it adds nothing.
        self._places = np.zeros(num_features, np.int32)
        self._places[columns] = np.arange(len(columns))

    def __call__(self, x: Matrix) -> Matrix:
        if is_dense(x):
            return x.take(self._columns, axis=1)
        narrow = sparse.csr_array((x.shape[0], len(self._columns)))
        # Set afterwards: the constructor would copy views of a much larger array.
        narrow.data = x.data
        narrow.indices = self._places.take(x.indices)
        narrow.indptr = x.indptr
        return narrow


def _add_weighted_gram(total: np.ndarray, x: Matrix, weights: np.ndarray) -> None:
    """Add the Gram matrix of ``x`` and a column of ones."""
    curved = np.flatnonzero(weights)
    if not len(curved):
        return
    if 2 * len(curved) < len(weights):  # The loss is straight at most rows.
        x, weights = x[curved], weights[curved]
    if is_dense(x):
        add_gram(total, _scaled_with_ones(x, weights), None)
    else:
        add_gram(total, _with_ones(x), weights)


def _with_ones(x: Matrix) -> Matrix:
    ones = np.ones((x.shape[0], 1))
    return np.hstack([x, ones]) if is_dense(x) else _join([x, sparse.csr_array(ones)])


def _scaled_with_ones(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Append ones and scale by the weights' roots, so that its Gram matrix is the weighted one."""
    scaled, roots = np.empty((len(x), x.shape[1] + 1)), np.sqrt(weights)
    np.multiply(x, roots[:, None], out=scaled[:, :-1])
    scaled[:, -1] = roots
    return scaled


def _rowwise_kronecker(factors: np.ndarray, x: Matrix) -> Matrix:
    if is_dense(x):
        return (factors[:, :, None] * x[:, None, :]).reshape(len(x), -1)
    return _join([x.multiply(column[:, None]).tocsr() for column in factors.T])


def _join(parts: list[Matrix]) -> Matrix:
    return sparse.csr_array(sparse.hstack(parts, format="csr"))
