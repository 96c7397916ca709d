"""Nearest centers of dense rows.

Centers are ranked by float32 scores, which are twice as fast. Every center that rounding could have
put in the wrong order is measured again in float64, so the answer is exact.
"""

from typing import Any, NamedTuple

import numpy as np

from flintml.compute.array_types import F32_1D, F32_2D, F64_1D, F64_2D, I32_1D, Float_2D, Out
from flintml.compute.cpu.instructions import LANES, at_most, lowest, lowest_bit
from flintml.compute.cpu.jit import inline, kernel

HUGE = 1e30


class Centers(NamedTuple):
    """The k × features centers, exact and rounded to float32, as the kernels take them.

    A row's score for center c is half_squares[c] - rounded row · rounded[c]. Its squared distance,
    times ``scale`` squared, is its norm² + 2 * (score ± ``margin_for``).
    """

    exact: F64_2D
    origin: F64_1D
    scale: float
    rounded: F32_2D  # (exact - origin) * scale
    half_squares: F32_1D
    radius: float
    residual_sums: Out[F64_2D]  # k × features: the weighted sums of row - center


class Assigned(NamedTuple):
    """Rows, and room for each one's nearest center and its squared distance."""

    x: Float_2D
    weights: F64_1D
    labels: Out[I32_1D]
    distances: Out[F64_1D]


class DenseSearch:
    """Assigns dense rows to fixed centers, and keeps the centers' residual sums."""

    def __init__(self, exact: np.ndarray) -> None:
        exact = np.ascontiguousarray(exact, float)
        origin = exact.mean(axis=0)
        shifted = exact - origin
        scale = 1 / max(float(np.abs(shifted).max()), 1e-300)
        shifted *= scale
        squares = np.einsum("ij,ij->i", shifted, shifted)
        rounded = shifted.astype(np.float32), (squares / 2).astype(np.float32)
        radius = float(np.sqrt(squares.max()))
        self.centers = Centers(exact, origin, scale, *rounded, radius, np.zeros(exact.shape))
        self._transposed = np.ascontiguousarray(rounded[0].T)

    def rank(self, x: np.ndarray) -> Assigned:
        """Find the rows' nearest centers, and add nothing to the sums."""
        rows = Assigned(x, np.zeros(len(x)), np.empty(len(x), np.int32), np.empty(len(x)))
        self.assign(rows)
        return rows

    def assign(self, rows: Assigned) -> tuple[np.ndarray, np.ndarray]:
        """Rank all centers, and add each row's residual to its own.

        Return the products (rows × k) and the rows' norms.
        """
        rounded, norms = np.empty(rows.x.shape, np.float32), np.empty(len(rows.x))
        _round_rows(rows.x, self.centers, rounded, norms)
        with np.errstate(all="ignore"):  # A row too far for float32 is measured in float64.
            products = rounded @ self._transposed
        _assign(rows, self.centers, products, norms)
        return products, norms

    def residual_sums(self) -> np.ndarray:
        return self.centers.residual_sums


@inline
def round_row(x: np.ndarray, i: int, centers: Centers, rounded: np.ndarray, place: int) -> float:
    """Shift, scale and round row ``i`` into ``rounded[place]``, and return its norm."""
    origin, scale, square = centers.origin, centers.scale, 0.0
    for j in range(x.shape[1]):
        value = (x[i, j] - origin[j]) * scale
        rounded[place, j] = value
        square += value * value
    return np.sqrt(square)


@inline
def margin_for(norm: float, centers: Centers) -> float:
    """Twice the worst error of a score, whatever the order of its sum. It holds below ``HUGE``."""
    return (len(centers.origin) + 8) * 2.0**-23 * centers.radius * (norm + centers.radius)


@inline
def blank_scores(count: int) -> np.ndarray:
    return np.full(-(-count // LANES) * LANES, np.inf, np.float32)


@inline
def pick(x: np.ndarray, i: int, centers: Centers, scores: np.ndarray, margin: float) -> Any:
    """The nearest of the centers whose scores are near the lowest."""
    exact, best, index = centers.exact, np.float32(np.inf), np.uint64
    for start in range(0, len(scores), LANES):
        best = min(best, lowest(scores, start))
    limit = np.float32(best + margin + abs(best) * 2.0**-23)
    label, several = index(0), 0
    for start in range(0, len(scores), LANES):  # No branch here, since none could be predicted.
        near = at_most(scores, start, limit)
        label += (index(start) + lowest_bit(near | index(1) << index(63))) * index(near > 0)
        several += (near > 0) + (near & (near - index(1)) > 0)
    nearest = -1.0
    for c in range(len(exact) if several > 1 else 0):
        if scores[c] <= limit:
            distance = 0.0
            for j in range(x.shape[1]):
                distance += (x[i, j] - exact[c, j]) ** 2
            if nearest < 0 or distance < nearest:
                nearest, label = distance, index(c)
    return label


@inline
def add_residual(rows: Assigned, i: int, centers: Centers, label: Any) -> None:
    """Record row ``i``'s label and squared distance, and add its weighted residual."""
    x, weight = rows.x, rows.weights[i]
    exact, residual_sums = centers.exact, centers.residual_sums
    distance = 0.0
    for j in range(x.shape[1]):
        gap = x[i, j] - exact[label, j]
        residual_sums[label, j] += weight * gap
        distance += gap * gap
    rows.labels[i], rows.distances[i] = label, distance


@kernel
def _round_rows(x: Float_2D, centers: Centers, rounded: Out[F32_2D], norms: Out[F64_1D]) -> None:
    for i in range(len(x)):
        norms[i] = round_row(x, i, centers, rounded, i)


@kernel
def _assign(rows: Assigned, centers: Centers, products: F32_2D, norms: F64_1D) -> None:
    half_squares = centers.half_squares
    scores = blank_scores(len(half_squares))
    for i in range(len(norms)):
        for c in range(len(half_squares)):
            scores[c] = half_squares[c] - products[i, c]
        if norms[i] < HUGE:
            margin = margin_for(norms[i], centers)
        else:
            scores[: len(half_squares)] = margin = 0.0
        add_residual(rows, i, centers, pick(rows.x, i, centers, scores, margin))
