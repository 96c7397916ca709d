"""One output column of a model that is still a solver's result, for tuning's metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, identity

from flintml.compute.block import Matrix
from flintml.errors import InvalidDataError, InvalidParamError
from flintml.predictors.models import Centers, Logistic, Predictor, Trees, unit_centers
from flintml.predictors.trees import Ensemble, Link
from flintml.solvers.kmeans import KMeansFit
from flintml.solvers.linear.logistic import LogisticFit
from flintml.solvers.trees.settings import TreesFit


@dataclass(frozen=True)
class Readout:
    """The params that shape a model's outputs. A linear model's are read from its margins."""

    column: str = "predictionCol"
    second: bool = False  # whether to take only the second class's entry of a vector
    threshold: float = 0.5
    thresholds: list[float] | None = None
    link: Link = "sum"
    single_tree: bool = False
    cosine: bool = False

    def __call__(self, fit: Any) -> Callable[[Matrix], np.ndarray]:
        if not isinstance(fit, LogisticFit | TreesFit | KMeansFit):
            return lambda margins: margins[:, 0]
        self._check_classes(2 if self.link == "margin" else getattr(fit, "num_classes", None))
        predictor = self._predictor(fit)

        def score(x: Matrix) -> np.ndarray:
            outputs = predictor.outputs(x.astype(float, copy=False))[self.column]
            return outputs[:, 1] if self.second and outputs.ndim == 2 else outputs

        return score

    def _predictor(self, fit: LogisticFit | TreesFit | KMeansFit) -> Predictor:
        if isinstance(fit, KMeansFit):
            return Centers(unit_centers(fit.centers) if self.cosine else fit.centers, self.cosine)
        if isinstance(fit, TreesFit):
            ensemble = Ensemble.of(
                fit.trees, fit.weights, fit.num_features, self.link, self.single_tree
            )
            return Trees(ensemble, self.link, self.thresholds)
        size = len(fit.intercepts)
        same = csr_array(identity(size))  # Sparse, or 0 × infinity would give NaN.
        return Logistic(same, np.zeros(size), fit.multinomial, self.threshold, self.thresholds)

    def _check_classes(self, classes: int | None) -> None:
        if classes is not None and self.thresholds and len(self.thresholds) != classes:
            raise InvalidParamError(
                f"thresholds has {len(self.thresholds)} value(s), but a fold's training rows have "
                f"{classes} classes. Give one per class."
            )
        if classes == 1 and self.link == "votes" and self.second and self.column != "predictionCol":
            raise InvalidDataError(
                "A fold's training rows have only the class 0, so its model has no score for the "
                "class 1. Use foldCol to spread rare classes."
            )
