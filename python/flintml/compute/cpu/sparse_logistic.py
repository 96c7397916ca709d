"""The binomial loss and gradient of sparse rows, from one read of them.

Such a pass waits on memory. So a column's coefficient and gradient share a cache line, a few rows
are finished while their lines are near, and the next rows are fetched while these rows' losses are
worked out.
"""

import numpy as np

from flintml.compute.array_types import F64_1D, Out
from flintml.compute.block import Block, Matrix
from flintml.compute.cpu.instructions import prefetch
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.products import Csr, csr_arrays, doubles

_BATCH = 4  # rows
_AHEAD = 16  # rows
_LINE = 8  # values
_UNWEIGHTED = np.empty(0)


class SparseLogisticSums:
    """The running gradient of the binomial loss over CSR blocks, for one model."""

    def __init__(self, coefficients: np.ndarray, intercept: float) -> None:
        self._table = np.zeros((len(coefficients) + 1, 2))
        self._table[:-1, 0], self._table[-1, 0] = coefficients, intercept
        self.gradient = self._table[:, 1]  # The intercept's is last.

    def add(self, x: Matrix, block: Block) -> float:
        """Add to the gradient, and return the loss."""
        weights = _UNWEIGHTED if block.w is None else doubles(block.w)
        return _add(self._table.reshape(-1), csr_arrays(x), doubles(block.labels), weights)


@kernel
def _add(table: Out[F64_1D], x: Csr, labels: F64_1D, weights: F64_1D) -> float:
    starts, columns, values = x
    one, two, rows = np.uintp(1), np.uintp(2), len(labels)
    total, margins, slopes = 0.0, np.empty(_BATCH), np.empty(_BATCH)
    growth = 0.0  # Without weights, one logarithm serves many rows: log1p(growth) is their sum.
    for first in range(0, rows, _BATCH):
        end = min(first + _BATCH, rows)
        for row in range(first, end):
            margin = table[-2]
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                margin += values[entry] * table[two * np.uint32(columns[entry])]
            margins[row - first] = margin
        for row in range(first, end):
            if row + _AHEAD < rows:
                for ahead in range(starts[row + _AHEAD], starts[row + _AHEAD + 1], _LINE):
                    prefetch(values, np.uintp(ahead))
                    prefetch(columns, np.uintp(ahead))
            sign = 1 - 2 * labels[row]
            signed_margin = sign * margins[row - first]
            small = np.exp(-abs(signed_margin))
            slope = sign * (small if signed_margin < 0 else 1) / (1 + small)
            if not len(weights):
                total += max(signed_margin, 0.0)
                growth += small + growth * small
            else:
                total += weights[row] * (max(signed_margin, 0.0) + np.log1p(small))
                slope *= weights[row]
            slopes[row - first] = slope
        if growth > 1e100:
            total, growth = total + np.log1p(growth), 0.0
        for row in range(first, end):
            slope = slopes[row - first]
            table[-1] += slope
            for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                table[two * np.uint32(columns[entry]) + one] += values[entry] * slope
    return total + np.log1p(growth)
