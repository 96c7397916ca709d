"""The KMeans pass on the CPU: each row's nearest center, and each center's residual sum."""

import numpy as np

from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.nearest.bounds import RowBounds
from flintml.compute.cpu.nearest.dense import Assigned, DenseSearch
from flintml.compute.cpu.nearest.sparse import SparseSearch
from flintml.compute.shift import far_origin


class Assignment:
    """Assigns blocks to fixed centers, and keeps running sums. One instance per thread."""

    def __init__(self, centers: np.ndarray) -> None:
        self.weights = np.zeros(len(centers))
        self._centers = centers
        self._dense: DenseSearch | None = None
        self._sparse: SparseSearch | None = None

    def add(
        self, x: Matrix, weights: np.ndarray, bounds: RowBounds | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest center, the lowest on a tie, and its squared distance.

        ``bounds`` save work on dense rows, and change no result.
        """
        if is_dense(x):
            search = self._dense = self._dense or DenseSearch(self._centers)
            labels, distances = np.empty(len(x), np.int32), np.empty(len(x))
            rows = Assigned(x, weights, labels, distances)
            if bounds is None:
                search.assign(rows)
            else:
                bounds.assign(rows, search)
        else:
            self._sparse = self._sparse or SparseSearch(self._centers, far_origin(x))
            labels, distances = self._sparse.add(x, weights)
        self.weights += np.bincount(labels, weights, len(self.weights))
        return labels, distances

    def residual_sums(self) -> np.ndarray:
        """Return each center's weighted sum of (row - center), as k × features."""
        searches = [search for search in (self._dense, self._sparse) if search]
        return sum((search.residual_sums() for search in searches), np.zeros(self._centers.shape))
