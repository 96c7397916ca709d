"""Rounds rows to float32, about a point and at a scale where that loses the least."""

import math
from dataclasses import dataclass

import numpy as np

from flintml.compute.array_types import F32_2D, F64_1D, Float_2D, Out
from flintml.compute.block import Matrix
from flintml.compute.cpu.jit import kernel

# A query this far outside the items is equally far from all, as far as float32 can tell.
MAX_MAGNITUDE = 1e15


@dataclass(frozen=True)
class Rounding:
    """The origin and the scale at which rows are rounded to float32."""

    origin: np.ndarray
    scale: float  # a power of two

    @classmethod
    def of(cls, items: np.ndarray) -> "Rounding":
        """Choose a rounding under which no item is clipped."""
        origin = np.median(sample_of(items), axis=0).astype(float)
        return cls(origin, _scale_for(max(items.max() - origin.min(), origin.max() - items.min())))

    @classmethod
    def typical(cls, sample: np.ndarray, centered: bool) -> "Rounding":
        """Choose a rounding that suits most rows, however far out a few lie."""
        origin = np.median(sample, axis=0).astype(float) * centered
        reaches = np.abs(sample - origin).max(axis=1)
        return cls(origin, _scale_for(np.median(reaches[reaches > 0]) if reaches.any() else 1, 400))

    @property
    def slack(self) -> float:
        """A float32 product errs in a squared distance by less than this share of both norms."""
        return 2 * (len(self.origin) + 5) * 2.0**-24

    def apply(self, x: np.ndarray, extra: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The rounded rows with ``extra`` columns of zeros, and their squared norms before that."""
        rounded = np.zeros((len(x), x.shape[1] + extra), np.float32)
        return rounded, _round(np.ascontiguousarray(x), self.origin, self.scale, rounded)


def sample_of(x: Matrix) -> Matrix:
    wanted = max(16, min(1024, (1 << 21) // x.shape[1]))
    return x[:: math.ceil(x.shape[0] / wanted)]


def _scale_for(reach: float, most: int = 100) -> float:
    return 2.0 ** min(-math.frexp(reach)[1], most)


@kernel
def _round(x: Float_2D, origin: F64_1D, scale: float, rounded: Out[F32_2D]) -> np.ndarray:
    norms = np.empty(len(x))
    for i in range(len(x)):
        total = 0.0
        for j in range(len(origin)):
            value = (x[i, j] - origin[j]) * scale
            total += value * value
            rounded[i, j] = min(max(value, -MAX_MAGNITUDE), MAX_MAGNITUDE)
        norms[i] = total
    return norms
