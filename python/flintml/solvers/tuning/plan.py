"""What a search takes, and what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from flintml.errors import InvalidDataError
from flintml.solvers.base import with_metadata
from flintml.solvers.grid import GridSolver
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.metrics import Multiclass, Regression
from flintml.solvers.tuning.silhouette import Silhouette

Metric: TypeAlias = Regression | Multiclass | Binary | Silhouette

# The fold number of a row that every fold trains on. Any number that is not whole means the same.
TRAIN_ONLY = 0.5


@dataclass(frozen=True)
class Candidate:
    """A point of the grid. Points that differ only in thresholds share their settings and fit."""

    settings: int  # a place in the search's
    output: str = "predictionCol"  # the one that the evaluator reads
    params: dict[str, Any] = field(default_factory=dict)  # for the predictor's ``with_params``


@dataclass(frozen=True)
class TuningSettings:
    """What one job of tuning fits and measures.

    A row's first extra is its fold. The second is the evaluator's weight, if it has its own.
    """

    settings: tuple[tuple[GridSolver, Any], ...]  # each distinct job's solver and settings
    points: tuple[Candidate, ...]
    metric: Metric
    folds: int = 1
    larger_is_better: bool = False
    refit: bool = False  # whether to fit the best point to all rows
    keep_fits: bool = False
    weighted: bool = False  # whether the metric is
    from_moments: bool = False  # whether the metric can come from sums, with no row held
    # For errors:
    first_fold: int = 0
    fold_column: str = ""
    weight_column: str = ""

    def with_metadata(self, metadata: Mapping[str, Any]) -> "TuningSettings":
        """These settings, with the columns' metadata in each job's own."""
        settings = tuple((solver, with_metadata(own, metadata)) for solver, own in self.settings)
        return replace(self, settings=settings)

    @property
    def max_iter(self) -> int:
        """Where the progress bar ends."""
        return self.folds * len(self.points)

    @property
    def solvers_suit_moments(self) -> bool:
        return all(solver.suits_moments for solver, _ in self.settings)

    @property
    def sums_suffice(self) -> bool:
        """Whether each fold's moments give both the models and the metric."""
        return self.from_moments and self.solvers_suit_moments


@dataclass(frozen=True)
class SearchResult:
    """The metrics of a search, and the ``FitResult`` of each model that it keeps."""

    metrics: np.ndarray  # folds × points
    fits: list[list[Any]]  # by fold, then by settings. None, unless they were to be kept.
    best: Any  # None without a refit
    needs_rows: bool = False  # Then sums were not precise enough, and the rest means nothing.


def is_squared_error(metric: Metric) -> bool:
    """Whether the metric follows from the moments of the labels and the predictions."""
    return isinstance(metric, Regression) and metric.name != "mae"


def best_candidate(metrics: np.ndarray, larger_is_better: bool) -> int:
    """The first of the best means over the folds, as in pyspark. But NaN never wins."""
    means = np.mean(metrics, axis=0)
    if not len(measured := np.flatnonzero(~np.isnan(means))):
        raise InvalidDataError(
            "The evaluator's metric is NaN at every point of the grid, so none is the best. Check "
            "the predictions for NaN, and that the labels vary in every fold."
        )
    return int(measured[(means[measured] * (1 if larger_is_better else -1)).argmax()])
