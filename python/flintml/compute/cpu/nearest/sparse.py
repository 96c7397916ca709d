"""Nearest centers of sparse rows, in time that follows their stored values."""

import functools

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.array_types import F64_1D, F64_2D, I32_1D, I64_1D, Out
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.jit import kernel
from flintml.compute.matrices import row_squares, shared_origin
from flintml.compute.shift import Shifter

# |x|² - 2·x·c + |c|² keeps half its digits down to this share of |x|².
_CANCELLED = 1e-8


class SparseRanking:
    """Finds the nearest of some dense or CSR centers for sparse rows. Threads may share it."""

    def __init__(self, centers: Matrix, origin: np.ndarray | None = None) -> None:
        self.centers = centers
        self.shift = Shifter(shared_origin(centers) if origin is None else origin)
        shifted = self.shift(centers)
        self._squares = row_squares(shifted)
        self.transposed = (
            np.ascontiguousarray(shifted.T) if is_dense(shifted) else shifted.T.tocsr()
        )

    def nearest(self, x: Matrix, shifted: Matrix | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest center, and its squared distance."""
        shifted = self.shift(x) if shifted is None else shifted
        if is_dense(self.transposed):
            products = shifted @ self.transposed
        else:
            products = np.zeros((x.shape[0], len(self._squares)))
            _multiply(_parts(shifted), _parts(self.transposed), products)
        scores, norms = self._squares - 2 * products, row_squares(shifted)
        labels = scores.argmin(axis=1)
        distances = scores[np.arange(len(labels)), labels] + norms
        if len(unsure := np.flatnonzero(distances < _CANCELLED * norms)):
            exact = scores[unsure] + norms[unsure, None] * (1 - 2 * _CANCELLED)
            _measure(_parts(x[unsure]), _parts(self._stored_centers), exact)
            labels[unsure], distances[unsure] = exact.argmin(axis=1), exact.min(axis=1)
        return labels, distances

    @functools.cached_property
    def _stored_centers(self) -> Matrix:
        centers = self.centers
        return csr_array(centers) if is_dense(centers) else centers.tocsc().tocsr()  # sorted


class SparseSearch:
    """Assigns sparse rows to fixed dense centers, and keeps the centers' residual sums."""

    def __init__(self, centers: np.ndarray, origin: np.ndarray) -> None:
        self._ranking = SparseRanking(centers, origin)
        self._sums = np.zeros(centers.shape)
        self._weights = np.zeros(len(centers))

    def add(self, x: Matrix, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shifted = self._ranking.shift(x)
        labels, distances = self._ranking.nearest(x, shifted)
        _add_rows(_parts(shifted), weights, labels, self._sums)
        self._weights += np.bincount(labels, weights, len(self._weights))
        return labels, distances

    def residual_sums(self) -> np.ndarray:
        residual_sums = self._ranking.transposed.T * -self._weights[:, None]
        residual_sums += self._sums
        return residual_sums


Parts = tuple[I32_1D, I32_1D, F64_1D] | tuple[I64_1D, I64_1D, F64_1D]


def _parts(x: Matrix) -> Parts:
    return x.indptr, x.indices, x.data.astype(float, copy=False)


@kernel
def _multiply(rows: Parts, by_column: Parts, products: Out[F64_2D]) -> None:
    starts, centers, values = by_column
    for i in range(len(products)):
        for entry in range(rows[0][i], rows[0][i + 1]):
            column, value = rows[1][entry], rows[2][entry]
            for other in range(starts[column], starts[column + 1]):
                products[i, centers[other]] += value * values[other]


@kernel
def _measure(rows: Parts, centers: Parts, distances: Out[F64_2D]) -> None:
    """Replace each negative entry by that pair's squared distance, and the rest by infinity."""
    for i in range(distances.shape[0]):
        for c in range(distances.shape[1]):
            total = 0.0 if distances[i, c] < 0 else np.inf
            a, a_end, b, b_end = rows[0][i], rows[0][i + 1], centers[0][c], centers[0][c + 1]
            while distances[i, c] < 0 and (a < a_end or b < b_end):
                in_row = a < a_end and (b == b_end or rows[1][a] <= centers[1][b])
                in_center = b < b_end and (a == a_end or centers[1][b] <= rows[1][a])
                gap = (rows[2][a] if in_row else 0.0) - (centers[2][b] if in_center else 0.0)
                total += gap * gap
                a, b = a + in_row, b + in_center
            distances[i, c] = total


@kernel
def _add_rows(rows: Parts, weights: F64_1D, labels: I64_1D, sums: Out[F64_2D]) -> None:
    starts, columns, values = rows
    for i in range(len(labels)):
        for entry in range(starts[i], starts[i + 1]):
            sums[labels[i], columns[entry]] += weights[i] * values[entry]
