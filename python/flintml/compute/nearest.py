"""The KMeans kernel: each row's nearest centre, and the pull of the rows on each centre.

Dense rows are ranked by a float32 matrix product, which is twice as fast. Every centre that
rounding could have put in the wrong order is measured again in float64, so the answer is exact.
"""

import numpy as np

from flintml.compute.block import Matrix, is_dense
from flintml.compute.jit import kernel
from flintml.compute.shift import Shifter, far_origin


class Assignment:
    """Assigns blocks to fixed centres, and keeps running sums. One instance per thread."""

    def __init__(self, centres: np.ndarray) -> None:
        self.weights = np.zeros(len(centres))
        self._centres = centres
        self._dense: _DenseSearch | None = None
        self._sparse: _SparseSearch | None = None

    def add(self, x: Matrix, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest centre, the lowest on a tie, and its squared distance."""
        if is_dense(x):
            self._dense = self._dense or _DenseSearch(self._centres)
            labels, distances = self._dense.add(x, weights)
        else:
            self._sparse = self._sparse or _SparseSearch(self._centres, far_origin(x))
            labels, distances = self._sparse.add(x, weights)
        self.weights += np.bincount(labels, weights, len(self.weights))
        return labels, distances

    def pulls(self) -> np.ndarray:
        """Per centre, the weighted sum of (row - centre) over its rows."""
        searches = [search for search in (self._dense, self._sparse) if search]
        return sum((search.pulls() for search in searches), np.zeros(self._centres.shape))


class _DenseSearch:
    def __init__(self, centres: np.ndarray) -> None:
        self._centres = centres
        self._pulls = np.zeros(centres.shape)
        self._origin = centres.mean(axis=0)
        shifted = centres - self._origin
        self._scale = 1 / max(float(np.abs(shifted).max()), 1e-300)
        shifted *= self._scale
        self._squares = np.einsum("ij,ij->i", shifted, shifted)
        self._half_squares = (self._squares / 2).astype(np.float32)
        self._transposed = np.ascontiguousarray(shifted.T, np.float32)

    def add(self, x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rounded, norms = np.empty(x.shape, np.float32), np.empty(len(x))
        _round_rows(x, self._origin, self._scale, rounded, norms)
        with np.errstate(all="ignore"):  # A row too far for float32 is measured in float64.
            products = rounded @ self._transposed
            # Twice the worst error of a float32 score, whatever the order of its sum.
            radius = np.sqrt(self._squares.max())
            margins = (x.shape[1] + 8) * 2.0**-23 * radius * (norms + radius)
        labels, distances = np.empty(len(x), np.intp), np.empty(len(x))
        _pick_dense(x, self._centres, products, self._half_squares, margins, labels)
        _pull_dense(x, weights, self._centres, labels, self._pulls, distances)
        return labels, distances

    def pulls(self) -> np.ndarray:
        return self._pulls


class _SparseSearch:
    def __init__(self, centres: np.ndarray, origin: np.ndarray) -> None:
        self._shift = Shifter(origin)
        self._transposed = np.ascontiguousarray((centres - origin).T)
        self._squares = np.einsum("ji,ji->i", self._transposed, self._transposed)
        self._sums = np.zeros(centres.shape)
        self._weights = np.zeros(len(centres))

    def add(self, x: Matrix, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self._shift(x)
        scores = self._squares - 2 * (x @ self._transposed)
        labels = scores.argmin(axis=1)
        distances = scores[np.arange(len(labels)), labels]
        _sum_sparse(x.indptr, x.indices, x.data, weights, labels, self._sums, distances)
        self._weights += np.bincount(labels, weights, len(self._weights))
        return labels, np.maximum(distances, 0)

    def pulls(self) -> np.ndarray:
        return self._sums - (self._transposed * self._weights).T


@kernel
def _round_rows(
    x: np.ndarray, origin: np.ndarray, scale: float, rounded: np.ndarray, norms: np.ndarray
) -> None:
    for i in range(len(x)):
        square = 0.0
        for j in range(x.shape[1]):
            value = (x[i, j] - origin[j]) * scale
            rounded[i, j] = value
            square += value * value
        norms[i] = np.sqrt(square)


@kernel
def _pick_dense(
    x: np.ndarray,
    centres: np.ndarray,
    products: np.ndarray,
    half_squares: np.ndarray,
    margins: np.ndarray,
    labels: np.ndarray,
) -> None:
    for i in range(len(x)):
        best = second = np.float32(np.inf)
        label = 0
        for c in range(len(centres)):
            score = half_squares[c] - products[i, c]
            second = min(second, max(best, score))
            label = c if score < best else label
            best = min(best, score)
        overflowed = not margins[i] < 1e30
        if overflowed or second - best <= margins[i]:
            nearest = np.inf
            for c in range(len(centres)):
                if overflowed or half_squares[c] - products[i, c] - best <= margins[i]:
                    distance = 0.0
                    for j in range(x.shape[1]):
                        distance += (x[i, j] - centres[c, j]) ** 2
                    if distance < nearest:
                        nearest, label = distance, c
        labels[i] = label


@kernel
def _pull_dense(
    x: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    labels: np.ndarray,
    pulls: np.ndarray,
    distances: np.ndarray,
) -> None:
    for i in range(len(x)):
        row, centre, pull, weight = x[i], centres[labels[i]], pulls[labels[i]], weights[i]
        distance = 0.0
        for j in range(len(row)):
            gap = row[j] - centre[j]
            pull[j] += weight * gap
            distance += gap * gap
        distances[i] = distance


@kernel
def _sum_sparse(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    sums: np.ndarray,
    distances: np.ndarray,
) -> None:
    for i in range(len(labels)):
        for entry in range(starts[i], starts[i + 1]):
            sums[labels[i], columns[entry]] += weights[i] * values[entry]
            distances[i] += values[entry] ** 2
