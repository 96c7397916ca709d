"""The arithmetic on each row of second-order boosting that NumPy would do slowly."""

import numpy as np

from flintml.compute.array_types import F64_1D, I64_2D, U32_1D, U64_2D, Out
from flintml.compute.cpu.jit import strict_kernel


@strict_kernel
def keep_weighted(values: F64_1D, weights: F64_1D, kept: Out[F64_1D]) -> float:
    """Store the values times their weights, if there are any. Return the largest size, or NaN."""
    most = np.int64(0)  # Sizes are compared by their bits, which has SIMD lanes and keeps NaN.
    for row in range(len(values)):
        kept[row] = value = values[row] * (weights[row] if len(weights) else 1.0)
        most = np.maximum(most, np.float64(abs(value)).view(np.int64))
    return float(np.int64(most).view(np.float64))


@strict_kernel
def to_pairs(
    hessians: F64_1D, gradients: F64_1D, scales: tuple[float, float, float], pairs: Out[I64_2D]
) -> int:
    """Scale and round both into ``pairs``. Sum the gradients' squares under the third scale."""
    squares = np.int64(0)
    for row in range(len(hessians)):
        pairs[0, row] = np.rint(hessians[row] * scales[0])
        pairs[1, row] = np.rint(gradients[row] * scales[1])
        coarse = gradients[row] * scales[2]
        squares += np.int64(coarse * coarse)
    return int(squares)


@strict_kernel
def add_steps(leaves: U32_1D, steps: F64_1D, margins: Out[F64_1D]) -> None:
    for row in range(len(leaves)):
        margins[row] += steps[leaves[row]]


@strict_kernel
def weigh_digits(
    leaves: U32_1D,
    labels: F64_1D,
    margins: F64_1D,
    weights: F64_1D,
    scale: float,
    prefixes: U64_2D,
    shift: int,
) -> np.ndarray:
    """Sum scaled weights by leaf and by a byte of the residual's key, as nodes × searches × 256.

    Keys rise with residuals. A row counts if its higher bytes are its leaf's prefix in that
    search. ``weights`` is empty if all are 1.
    """
    sums = np.zeros((len(prefixes), prefixes.shape[1], 256), np.int64)
    low, sign = np.uint64(shift), np.uint64(1 << 63)
    for row in range(len(leaves)):
        bits = np.float64(labels[row] - margins[row] + 0.0).view(np.uint64)
        key, weight = ~bits if bits & sign else bits | sign, weights[row] if len(weights) else 1.0
        for search in range(prefixes.shape[1]):
            digit = (key ^ prefixes[leaves[row], search]) >> low
            if digit < np.uint64(256):
                sums[leaves[row], search, digit] += np.int64(weight * scale)
    return sums
