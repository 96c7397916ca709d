"""Each kind of settings with the grid solver that its estimator's job has."""

from flintml.solvers.base import no_progress
from flintml.solvers.grid import TrainingSet, fit_points
from flintml.solvers.kmeans import KMeansGrid, KMeansSettings
from flintml.solvers.linear.huber import HUBER_GRID, HuberSettings
from flintml.solvers.linear.least_squares import LEAST_SQUARES_GRID, LeastSquaresSettings
from flintml.solvers.linear.logistic import LOGISTIC_GRID, LogisticSettings
from flintml.solvers.trees.grid import TreeGrid
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings

SOLVERS = {
    LeastSquaresSettings: LEAST_SQUARES_GRID,
    HuberSettings: HUBER_GRID,
    LogisticSettings: LOGISTIC_GRID,
    TreeSettings: TreeGrid(),
    BoostingSettings: TreeGrid(),
    KMeansSettings: KMeansGrid(),
}


def with_solvers(grid):
    return tuple((SOLVERS[type(settings)], settings) for settings in grid)


def fit_linear_grid(folds, comm, parts, grid, cache=None):
    """The fits, in the grid's order."""
    training = TrainingSet(folds, parts, empty=None, cache={} if cache is None else cache)
    fits = dict(fit_points(training, comm, dict(enumerate(with_solvers(grid))), no_progress))
    return [fits[place] for place in range(len(grid))]
