"""Binomial and multinomial logistic regression."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from flintml.comm.base import Communicator
from flintml.compute.losses import BinomialLoss, Loss, MultinomialLoss
from flintml.compute.matrices import stored_as
from flintml.compute.shard import Shard
from flintml.errors import InvalidDataError
from flintml.predictors.linear import LogisticPredictor
from flintml.solvers.base import Checkpoint, FitResult, Progress, no_progress
from flintml.solvers.linear.bounds import Bounds
from flintml.solvers.linear.grid import LinearGrid
from flintml.solvers.linear.iterative import WarmStart, minimize_over_rows, runs_to_optimum
from flintml.solvers.linear.objective import DistributedObjective
from flintml.solvers.linear.standardization import LinearSettings, standardize
from flintml.solvers.moments import Moments, merge_moments

_MAX_DENSE_ZEROS = 1 << 20
_CERTAIN = -np.log(1e-15)


@dataclass(frozen=True)
class LogisticSettings(LinearSettings):
    """The params of logistic regression."""

    family: str = "auto"
    num_classes: int | None = None  # from the label's metadata; otherwise the labels tell
    bounds: Bounds | None = None


def fit_logistic(
    shard: Shard,
    comm: Communicator,
    settings: LogisticSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
    moments: Moments | None = None,
    warm_start: WarmStart | None = None,
) -> FitResult[LogisticPredictor] | None:
    """Minimize the mean log loss plus the elastic-net penalty. Rank 0 gets the model."""
    shares = _class_shares(shard, comm, settings.num_classes)
    classes = len(shares)
    if settings.family == "binomial" and classes > 2:
        raise InvalidDataError(
            f'family="binomial" needs the labels 0 and 1, but there are {classes} classes. '
            'Use family="multinomial" or "auto".'
        )
    multinomial = settings.family == "multinomial" or classes > 2
    loss: Loss = MultinomialLoss(classes) if multinomial else BinomialLoss()
    boxes = (settings.bounds or Bounds()).boxes(loss.outputs, shard.num_features)
    if settings.fit_intercept and np.count_nonzero(shares) == 1 and not any(boxes):
        certain = np.where(shares > 0, np.inf, 0.0) if multinomial else _logs(shares, False)
        dense = not multinomial or classes * shard.num_features <= _MAX_DENSE_ZEROS
        zeros = stored_as(csr_array((loss.outputs, shard.num_features)), dense)
        return FitResult(LogisticPredictor(zeros, certain, classes, multinomial))

    moments = moments or merge_moments(shard.sum_columns(), comm)
    scaling = standardize(shard, comm, moments, settings, loss.outputs, boxes)
    objective = DistributedObjective(shard, comm, loss, scaling, moments.weight)
    # An absent class's optimum is at minus infinity, so it starts as good as there.
    guess = scaling.start(np.clip(_logs(shares, multinomial), -_CERTAIN, _CERTAIN))
    start = start or Checkpoint(0, np.inf, guess)
    if not shares.all() or (multinomial and settings.elastic_net == 1):
        warm_start = None  # Many models may be equally good, and then the start would choose.
    # A rare class, or a few heavy weights, leave the curvature to fewer rows.
    effective_rows = moments.weight**2 / moments.weight_squares * classes * shares.min()
    if not runs_to_optimum(settings):
        effective_rows = 0.0
    solution = minimize_over_rows(
        shard, comm, objective, start, settings, progress, effective_rows, warm_start
    )
    if solution is None:
        return None

    # Softmax ignores what all classes share, so MLlib takes it out.
    sum_to_zero = multinomial and settings.reg_param == 0 and not boxes[0]
    coefficients, intercepts = scaling.to_model(solution[0], sum_to_zero)
    if multinomial and not boxes[1]:
        intercepts -= intercepts.mean()
    return FitResult(LogisticPredictor(coefficients, intercepts, classes, multinomial), solution[1])


def _path_key(settings: LogisticSettings) -> Hashable:
    """The key of the fits that may start from each other, or None if that could change the model.

    It could where the fit stops early, or where many models are equally good.
    """
    if settings.bounds or not (runs_to_optimum(settings, iterations=50) and settings.reg_param > 0):
        return None
    may_pivot = not (settings.fit_intercept or settings.elastic_net)  # which changes the unknowns
    return settings.fit_intercept, may_pivot, settings.family, settings.num_classes


LOGISTIC_GRID = LinearGrid(fit_logistic, LogisticPredictor, path_key=_path_key)


def _class_shares(shard: Shard, comm: Communicator, classes: int | None) -> np.ndarray:
    """Each class's share of all the weight."""
    largest = max((float(labels.max()) for labels, _ in shard.labels()), default=0.0)
    classes = classes or int(comm.allreduce(np.array(largest), "max")) + 1
    weights = np.zeros(classes)
    for labels, row_weights in shard.labels():
        weights += np.bincount(labels.astype(np.intp), row_weights, classes)
    weights = comm.allreduce(weights)
    return weights / weights.sum()


def _logs(shares: np.ndarray, multinomial: bool) -> np.ndarray:
    """The intercepts that predict these shares."""
    with np.errstate(divide="ignore"):
        return np.log(shares) if multinomial else np.log([shares[1:].sum()]) - np.log(shares[0])
