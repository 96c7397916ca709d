"""Small kernels that use each kind of argument and result."""

from typing import NamedTuple

import numpy as np

from flintml.compute.array_types import F64_1D, I64_1D, Float_2D, Out, Strided
from flintml.compute.cpu.jit import kernel, strict_kernel


class Scaling(NamedTuple):
    factor: float
    negate: bool
    salt: np.uint64
    offsets: F64_1D | None


@strict_kernel
def scale_rows(x: Float_2D, factors: F64_1D, totals: Out[F64_1D]) -> float:
    total = 0.0
    for i in range(len(x)):
        for j in range(x.shape[1]):
            totals[i] += x[i, j] * factors[j]
        total += totals[i]
    return total


@kernel
def echo(scaling: Scaling, count: int, small: np.float32) -> tuple:
    return scaling.factor, scaling.negate, scaling.salt, count, small


@kernel
def views(values: Strided[I64_1D], size: int, divisor: int) -> tuple:
    made = np.zeros(2 * size, np.int64)
    made[:2] = values[:divisor]
    return made.reshape(-1, 2)[:, 1], values[1:], len(values) // (size - 1)


@kernel
def wait_for(flags: Out[I64_1D], limit: int) -> bool:
    """Set the first flag, and wait for another thread to set the second."""
    for step in range(limit):
        flags[step * flags[2]] = 1  # An unknown index makes it read the flag each time.
        if flags[1]:
            return True
    return False


@kernel
def with_a_list(count: int) -> int:
    return len([number for number in range(count) if number % 3])
