"""The metrics. Most are Euclidean distance between rescaled rows, which is quick to search."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.pairwise import Measure, PairwiseIndex
from flintml.compute.device import Device
from flintml.compute.matrices import scale_rows, unit_rows
from flintml.compute.neighbors.exact import exact_index
from flintml.compute.neighbors.index import Index
from flintml.errors import InvalidDataError
from flintml.formats.batches import with_type

_ON_SPHERE = "cosine", "correlation", "hellinger"
EUCLIDEAN = "euclidean", "l2", "sqeuclidean", *_ON_SPHERE
_PAIRWISE = {
    **dict.fromkeys(("manhattan", "l1", "cityblock", "taxicab"), Measure.MANHATTAN),
    **dict.fromkeys(("chebyshev", "linf"), Measure.CHEBYSHEV),
    "minkowski": Measure.MINKOWSKI,
    "canberra": Measure.CANBERRA,
    "hamming": Measure.HAMMING,
    "jaccard": Measure.JACCARD,
}
NAMES = *EUCLIDEAN, *_PAIRWISE

# Two more columns put a row without a direction at a right angle to all others. They sum to 0.
_NO_DIRECTION = np.array([1, -1]) / np.sqrt(2)
_ROUNDING = 1e-13  # the share of a constant row's squares that centering may leave


@dataclass(frozen=True)
class Metric:
    """A distance between rows, and how to search by it."""

    name: str = "euclidean"
    p: float = 2.0  # Minkowski's

    def check(self, x: Matrix, where: str) -> None:
        values = x if is_dense(x) else x.data
        if self.name == "hellinger" and (lowest := values.min(initial=0)) < 0:
            raise InvalidDataError(
                f'{where} holds {lowest:g}, but metric="hellinger" takes no negative values. '
                "Choose another metric."
            )

    def prepare(self, x: Matrix) -> Matrix:
        """Rows as they are indexed and searched. Each depends on no other."""
        if self.name not in _ON_SPHERE:
            return x
        if self.name == "hellinger":
            x = with_type(x, np.float64)
            x = np.sqrt(x) if is_dense(x) else x.sqrt()
        x, lengths = _centered_unit_rows(x) if self.name == "correlation" else unit_rows(x)
        marks = np.outer(lengths == 0, _NO_DIRECTION)
        if is_dense(x):
            return np.hstack([x, marks])
        return sparse.csr_array(sparse.hstack([x, sparse.csr_array(marks)], "csr"))

    def index(self, prepared: Matrix, keys: np.ndarray, device: Device) -> Index:
        if self.name in _PAIRWISE:
            return PairwiseIndex(prepared, keys, _PAIRWISE[self.name], self.p, device.threads)
        if self.name == "correlation" and not is_dense(prepared):
            num_features = prepared.shape[1] - len(_NO_DIRECTION)
            return PairwiseIndex(prepared, keys, Measure.CENTERED, num_features, device.threads)
        return exact_index(prepared, keys, device)

    def distances(self, scores: np.ndarray) -> np.ndarray:
        """Convert an index's scores to distances."""
        scores = np.maximum(scores, 0) / (2 if self.name in _ON_SPHERE else 1)
        return np.sqrt(scores) if self.name in ("euclidean", "l2", "hellinger") else scores


def _centered_unit_rows(x: Matrix) -> tuple[Matrix, np.ndarray]:
    """Center rows and scale them to length 1. Sparse ones are centered later, by their index."""
    if is_dense(x):
        x = np.subtract(x, x[:, :1], dtype=np.float64)  # So a constant row gives exact zeros.
        return unit_rows(x - x.mean(axis=1, keepdims=True))
    x, lengths = unit_rows(x)
    squares = (lengths > 0) - x.sum(axis=1) ** 2 / x.shape[1]
    lengths = np.sqrt(np.where(squares > _ROUNDING, squares, 0))
    return scale_rows(x, np.where(lengths > 0, lengths, np.inf), np.divide), lengths
