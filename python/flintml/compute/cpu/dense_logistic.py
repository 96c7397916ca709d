"""The binomial loss and gradient of dense rows, from one read of them.

Such a pass waits on memory, and one core draws twice as much from four places as from one. So it
works on a row from each quarter of the block at a time.
"""

import numpy as np

from flintml.compute.array_types import F64_1D, Float_2D, Out
from flintml.compute.block import Block
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.products import doubles

_UNWEIGHTED = np.empty(0)


class DenseLogisticSums:
    """The running gradient of the binomial loss over dense blocks, for one model."""

    def __init__(self, coefficients: np.ndarray, intercept: float) -> None:
        self._model = np.append(coefficients, intercept)
        self.gradient = np.zeros(len(self._model))  # The intercept's is last.

    def add(self, x: np.ndarray, block: Block) -> float:
        """Add to the gradient, and return the loss."""
        weights = _UNWEIGHTED if block.w is None else doubles(block.w)
        return _add(
            self.gradient, self._model, np.ascontiguousarray(x), doubles(block.labels), weights
        )


@kernel
def _add(
    gradient: Out[F64_1D], model: F64_1D, x: Float_2D, labels: F64_1D, weights: F64_1D
) -> float:
    rows, num_features = x.shape
    quarter, last = (rows + 3) // 4, rows - 1
    total, values = 0.0, np.empty(4)  # margins, and then slopes
    growth = 0.0  # Without weights, one logarithm serves many rows: log1p(growth) is their sum.
    for i in range(quarter):
        a, b = x[i], x[min(i + quarter, last)]
        c, d = x[min(i + 2 * quarter, last)], x[min(i + 3 * quarter, last)]
        of_a = of_b = of_c = of_d = model[num_features]
        for j in range(num_features):
            of_a += a[j] * model[j]
            of_b += b[j] * model[j]
            of_c += c[j] * model[j]
            of_d += d[j] * model[j]
        values[0], values[1], values[2], values[3] = of_a, of_b, of_c, of_d
        for k in range(4):
            row = i + k * quarter
            if row > last:
                values[k] = 0.0
                continue
            sign = 1 - 2 * labels[row]
            signed_margin = sign * values[k]
            small = np.exp(-abs(signed_margin))
            values[k] = sign * (small if signed_margin < 0 else 1.0) / (1 + small)
            if len(weights):
                total += weights[row] * (max(signed_margin, 0.0) + np.log1p(small))
                values[k] *= weights[row]
            else:
                total += max(signed_margin, 0.0)
                growth += small + growth * small
        if growth > 1e100:
            total, growth = total + np.log1p(growth), 0.0
        of_a, of_b, of_c, of_d = values[0], values[1], values[2], values[3]
        gradient[num_features] += of_a + of_b + of_c + of_d
        for j in range(num_features):
            gradient[j] += a[j] * of_a + b[j] * of_b + c[j] * of_c + d[j] * of_d
    return total + np.log1p(growth)
