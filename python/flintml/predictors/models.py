"""Each model's outputs for a matrix of rows, on the CPU and as MLlib computes them."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from flintml.compute import matrices
from flintml.compute.block import Matrix, is_dense, small_slices
from flintml.compute.cpu.nearest.dense import DenseSearch
from flintml.compute.cpu.nearest.sparse import SparseRanking
from flintml.compute.cpu.tree_scores import tree_scores
from flintml.errors import InvalidDataError
from flintml.predictors.trees import Ensemble, Link, best_class
from flintml.solvers.kmeans import directions_of

# By the param that names the column: a value or a vector for each row.
Outputs = dict[str, np.ndarray]

_MAX_MAGNITUDE = 1e140  # Squared distances must stay finite.


class Predictor(ABC):
    """Rows are a float64 array, or CSR with sorted indices. Threads may share a predictor."""

    @property
    @abstractmethod
    def num_features(self) -> int: ...

    def outputs(self, x: Matrix, where: str = "The features") -> Outputs:
        """``where`` names the rows in errors."""
        check_num_features(x, self.num_features, where)
        with np.errstate(all="ignore"):  # As in the JVM, NaN and infinity flow through.
            return self._outputs(x, where)

    @abstractmethod
    def _outputs(self, x: Matrix, where: str) -> Outputs: ...

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    coefficients: np.ndarray
    intercept: float

    @property
    def num_features(self) -> int:
        return len(self.coefficients)

    def _outputs(self, x: Matrix, where: str) -> Outputs:
        products = _products(x, self.coefficients[None], vector_is_sparse)
        return {"predictionCol": products[:, 0] + self.intercept}


@dataclass(frozen=True, eq=False)
class Logistic(Predictor):
    coefficients: Matrix
    intercepts: np.ndarray
    multinomial: bool
    threshold: float = 0.5
    thresholds: list[float] | None = None

    @property
    def num_features(self) -> int:
        return self.coefficients.shape[1]

    def _outputs(self, x: Matrix, where: str) -> Outputs:
        raw = _products(x, self.coefficients, matrix_is_sparse) + self.intercepts
        if self.multinomial:
            probability, certain = softmax(raw, axis=1), np.isposinf(raw)
            rows = certain.any(axis=1)
            probability[rows] = np.arange(raw.shape[1]) == certain[rows].argmax(axis=1)[:, None]
            prediction = best_class(raw, probability, self.thresholds)
        else:
            raw = np.hstack([-raw, raw])
            probability, prediction = expit(raw), 1.0 * (raw[:, 1] > self._least_margin())
        return {"rawPredictionCol": raw, "probabilityCol": probability, "predictionCol": prediction}

    def _least_margin(self) -> float:
        limit = self.thresholds[1] / sum(self.thresholds) if self.thresholds else self.threshold
        return math.log(limit / (1 - limit)) if 0 < limit < 1 else (limit - 0.5) * math.inf


@dataclass(frozen=True, eq=False)
class Projection(Predictor):
    components: np.ndarray  # a column each

    @property
    def num_features(self) -> int:
        return len(self.components)

    def _outputs(self, x: Matrix, where: str) -> Outputs:
        return {"outputCol": x @ self.components}


@dataclass(frozen=True, eq=False)
class Centers(Predictor):
    centers: Matrix  # of length 1, if cosine
    cosine: bool

    @property
    def num_features(self) -> int:
        return self.centers.shape[1]

    def _outputs(self, x: Matrix, where: str) -> Outputs:
        if not (fine := np.abs(values := x if is_dense(x) else x.data) <= _MAX_MAGNITUDE).all():
            value = values[~fine][0]
            raise InvalidDataError(
                f"{where}: a row holds {'NaN' if np.isnan(value) else f'{value:g}'}, so it has no "
                "nearest center. Filter out or impute those rows."
            )
        labels = np.empty(x.shape[0], np.int32)
        for rows in small_slices(x.shape[0], self.centers.shape[0]):
            labels[rows] = self._nearest(directions_of(x[rows], where) if self.cosine else x[rows])
        return {"predictionCol": labels}

    def _nearest(self, x: Matrix) -> np.ndarray:
        if is_dense(x) and is_dense(self.centers):
            return self._dense_search.rank(np.ascontiguousarray(x)).labels
        return self._sparse_search.nearest(matrices.stored_as(x, dense=False))[0]

    @functools.cached_property
    def _dense_search(self) -> DenseSearch:
        return DenseSearch(self._ranked())

    @functools.cached_property
    def _sparse_search(self) -> SparseRanking:
        centers = self._ranked()
        origin = matrices.shared_origin(matrices.stored_as(centers, dense=False))
        return SparseRanking(centers, origin)

    def _ranked(self) -> Matrix:
        return matrices.staggered(self.centers) if self.cosine else self.centers


@dataclass(frozen=True, eq=False)
class Trees(Predictor):
    ensemble: Ensemble
    link: Link
    thresholds: list[float] | None = None

    @property
    def num_features(self) -> int:
        return self.ensemble.num_features

    def leaves(self, x: Matrix, where: str = "The features") -> np.ndarray:
        """Rows × trees: the row's leaf, counted from the left."""
        check_num_features(x, self.num_features, where)
        x = np.ascontiguousarray(x) if is_dense(x) else x
        return np.hstack([leaves(x) for leaves in self._leaves])

    def _outputs(self, x: Matrix, where: str) -> Outputs:
        scores = self.ensemble.finish(self._sums(x), self.link, self.thresholds)
        if self.link in ("sum", "mean"):
            return dict(zip(("predictionCol", "varianceCol"), scores.T, strict=False))
        raw, probability = np.hsplit(scores[:, 1:], 2)
        return {
            "rawPredictionCol": raw,
            "probabilityCol": probability,
            "predictionCol": scores[:, 0],
        }

    @functools.cached_property
    def _sums(self) -> Callable[[Matrix], np.ndarray]:
        return tree_scores(self.ensemble.trees, self.ensemble.values)

    @functools.cached_property
    def _leaves(self) -> list[Callable[[Matrix], np.ndarray]]:
        trees = self.ensemble.trees
        return [tree_scores([tree], [(tree.feature < 0).cumsum()[:, None] - 1]) for tree in trees]


def check_num_features(x: Matrix, num_features: int, where: str) -> None:
    if x.shape[1] != num_features:
        raise InvalidDataError(
            f"{where}: the model takes {num_features} features, but a row has {x.shape[1]}. "
            "Prepare the rows as they were prepared for the fit."
        )


def unit_centers(centers: Matrix) -> Matrix:
    """MLlib leaves a cosine center that never moved at its row's length, and ranks a loaded
    model's by Euclidean distance. At length 1, that gives the right answer too."""
    if np.abs(matrices.row_squares(centers) - 1).max() > 1e-12:
        return matrices.unit_rows(centers)[0]
    return centers


def vector_is_sparse(vector: np.ndarray) -> bool:
    """Whether MLlib would store it so, since that takes fewer bytes."""
    return 1.5 * (matrices.count_nonzero(vector) + 1) < vector.size


def matrix_is_sparse(matrix: Matrix) -> bool:
    rows, num_features = matrix.shape
    return 12 * matrices.count_nonzero(matrix) + 4 * rows + 28 < 8 * rows * num_features


def _products(x: Matrix, coefficients: Matrix, is_sparse: Callable[[Matrix], bool]) -> np.ndarray:
    products = matrices.stored_as(x @ coefficients.T, dense=True)
    # Sparse coefficients never look at a feature that they do not use, so there it may be NaN.
    if len(rows := np.flatnonzero(np.isnan(products).any(axis=1))) and is_sparse(coefficients):
        products[rows] = (csr_array(x[rows]) @ csr_array(coefficients).T).toarray()
    return products
