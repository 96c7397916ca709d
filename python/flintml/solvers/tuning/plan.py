"""What a search takes, and what it gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from flintml.compute.block import Matrix
from flintml.errors import InvalidDataError
from flintml.solvers.linear.least_squares import LeastSquaresSettings
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.metrics import Multiclass, Regression
from flintml.solvers.tuning.silhouette import Silhouette

Metric: TypeAlias = Regression | Multiclass | Binary | Silhouette

# The fold number of a row that every fold trains on. Any number that is not whole means the same.
TRAIN_ONLY = 0.5

# From a fit, makes the function that gives the column which the evaluator reads. That function
# takes rows, or a linear model's margins, since those are made for many models at once.
Readout: TypeAlias = Callable[[Any], Callable[[Matrix], np.ndarray]]


@dataclass(frozen=True)
class Candidate:
    """One of the grid. Points that differ only in thresholds share their settings, and a fit."""

    settings: int  # a place in the search's
    readout: Readout


@dataclass(frozen=True)
class TuningSettings:
    """A row's first extra is its fold. The second is the evaluator's weight, if it has its own."""

    settings: tuple[Any, ...]  # of one solver: linear models', trees' or KMeans'
    points: tuple[Candidate, ...]
    metric: Metric
    folds: int = 1
    larger_is_better: bool = False
    refit: bool = False  # whether to fit the best point to all rows
    keep_fits: bool = False
    weighted: bool = False  # whether the metric is
    from_moments: bool = False  # whether the metric may come from sums, so that no row is held
    float32: bool = False  # whether KMeans rounds the directions of rows
    # For errors:
    first_fold: int = 0
    features: str = "The features"
    fold_column: str = ""
    weight_column: str = ""

    @property
    def max_iter(self) -> int:
        """Where the progress bar ends."""
        return self.folds * len(self.points)


@dataclass(frozen=True)
class SearchResult:
    metrics: np.ndarray  # folds × points
    fits: list[list[Any]]  # by fold, then by settings. None, unless they were to be kept.
    best: Any  # None without a refit
    needs_rows: bool = False  # Then sums were not precise enough, and the rest means nothing.


def suits_moments(settings: Iterable[Any], metric: Metric) -> bool:
    """Given that the metric has the models' weights."""
    squares = isinstance(metric, Regression) and metric.name != "mae"
    return squares and all(isinstance(own, LeastSquaresSettings) for own in settings)


def best_point(metrics: np.ndarray, larger_is_better: bool) -> int:
    """The first of the best means over the folds, as in pyspark. But NaN never wins."""
    means = np.mean(metrics, axis=0)
    if not len(measured := np.flatnonzero(~np.isnan(means))):
        raise InvalidDataError(
            "The evaluator's metric is NaN at every point of the grid, so none is the best. Check "
            "the predictions for NaN, and that the labels vary in every fold."
        )
    return int(measured[(means[measured] * (1 if larger_is_better else -1)).argmax()])
