"""Linear regression that outliers cannot sway. The errors' scale is one more unknown."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.losses import HuberCoupling, HuberLoss
from flintml.compute.shard import Shard, Sums
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.solvers.base import Checkpoint, FitResult, Progress, no_progress
from flintml.solvers.linear.grid import LinearGrid
from flintml.solvers.linear.iterative import minimize_over_rows
from flintml.solvers.linear.objective import EVALUATE, HESSIAN, DistributedObjective
from flintml.solvers.linear.standardization import LinearSettings, Standardization, standardize
from flintml.solvers.moments import Moments, merge_moments
from flintml.solvers.optimize.problem import Box, Point, Problem

_COUPLING = HESSIAN + 1
# Where about half of the rows can be fitted exactly, the best scale is zero.
_LEAST_SCALE = 1e-9
_DIGIT_BITS = 16


@dataclass(frozen=True)
class HuberSettings(LinearSettings):
    """The params of Huber regression."""

    epsilon: float = 1.35


def fit_huber(
    shard: Shard,
    comm: Communicator,
    settings: HuberSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
    moments: Moments | None = None,
) -> FitResult[LinearRegressionPredictor] | None:
    """Minimize the mean Huber loss plus the L2 penalty. Rank 0 gets the model."""
    # The label's mean and std would follow its outliers, and leave the rest no precision.
    center = _median(shard, comm, lambda y: y) if settings.fit_intercept else 0.0
    unit = _median(shard, comm, lambda y: np.abs(y[y != center] - center), bits=_DIGIT_BITS)
    if np.isnan(unit):
        return FitResult(LinearRegressionPredictor(np.zeros(shard.num_features), center))
    unit = max(unit, 1e-150)

    moments = moments or merge_moments(shard.sum_columns(), comm)
    # With the label in those units the loss is divided by one, and the penalty by their square.
    settings = dataclasses.replace(settings, reg_param=settings.reg_param * unit)
    scaling = standardize(shard, comm, moments, settings)
    loss = HuberLoss(center, unit, settings.epsilon)
    solution = minimize_over_rows(
        shard,
        comm,
        _HuberObjective(shard, comm, loss, scaling, moments.weight),
        start or Checkpoint(0, np.inf, np.append(scaling.start(), loss.scale)),
        settings,
        lambda iteration, objective, state: progress(iteration, objective * unit, state),
    )
    if solution is None:
        return None

    x, convergence = solution[0] * unit, solution[1]
    coefficients, intercepts = scaling.to_model(x[:-1])
    history = [objective * unit for objective in convergence.history]
    convergence = dataclasses.replace(convergence, objective=history[-1], history=history)
    intercept = float(intercepts[0] + center)
    predictor = LinearRegressionPredictor(coefficients[0], intercept, scale=float(x[-1]))
    return FitResult(predictor, convergence)


HUBER_GRID = LinearGrid(fit_huber, LinearRegressionPredictor)


@dataclass(frozen=True)
class _HuberProblem(Problem):
    sizes: np.ndarray | float = 1.0  # the root mean square of each unknown's column

    def negligible(self, move: float, x: np.ndarray) -> bool:
        """The scale may be tiny beside the coefficients, yet it says which rows are outliers."""
        return super().negligible(move, x) and move <= x[-1] / 1000

    def smooth_around(self, point: Point) -> Box:
        """The scale falls only in stages, each once the coefficients have about caught up.

        If it kept pace with errors that can vanish, as on wide rows, L-BFGS would jam on the kink.
        """
        assert self.box
        caught_up = np.linalg.norm(point.steepest[:-1] / self.sizes) < 0.1
        least = max(point.x[-1] / (4 if caught_up else 1), _LEAST_SCALE)
        return Box(np.append(self.box.lower[:-1], least), self.box.upper)


class _HuberObjective(DistributedObjective):
    """The mean Huber loss, whose unknowns end with the scale."""

    def __init__(
        self,
        shard: Shard,
        comm: Communicator,
        loss: HuberLoss,
        scaling: Standardization,
        weight: float,
    ) -> None:
        super().__init__(shard, comm, loss, scaling, weight)
        self._loss = loss
        self._unknowns += 1

    def problem(self, settings: LinearSettings, iterations_done: int) -> Problem:
        l2 = np.append(self.scaling.penalties()[1], 0.0)
        lower = np.append(np.full(self.scaling.size, -np.inf), _LEAST_SCALE)
        box = Box(lower, np.full(len(l2), np.inf))
        sizes = np.hypot(1, self.scaling.means()[0])
        stretch = np.append(np.broadcast_to(self.scaling.stretch(), self.scaling.size), 1.0)
        return _HuberProblem(
            loss=self,
            l1=np.zeros(len(l2)),
            l2=l2,
            max_iter=settings.max_iter,
            tol=settings.tol,
            iterations_done=iterations_done,
            box=box,
            stretch=stretch,
            sizes=sizes,
        )

    def means(self) -> np.ndarray:
        return np.c_[super().means(), 0.0]

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        sums = self._sum_over_ranks(EVALUATE, x)
        return float(sums[0]), np.append(self._pull_back(sums[1:-1]), sums[-1])

    def hessian(self, x: np.ndarray) -> np.ndarray:
        hessian, sums = np.pad(super().hessian(x), (0, 1)), self._sum_over_ranks(_COUPLING, x)
        hessian[-1] = hessian[:, -1] = np.append(self._pull_back(sums[1:]), sums[0])
        return hessian

    def _sum_over_rows(self, request: int, x: np.ndarray, stride: int) -> Sums:
        kind, loss = HuberCoupling if request == _COUPLING else HuberLoss, self._loss
        self._passes.loss = kind(loss.center, loss.unit, loss.epsilon, float(x[-1]))
        return super()._sum_over_rows(request, x[:-1], stride)


def _median(
    shard: Shard, comm: Communicator, of: Callable[[np.ndarray], np.ndarray], bits: int = 64
) -> float:
    """The leading bits of the median of some function of the labels. NaN if it gives no values.

    Each pass counts one digit of the values' bits, so every layout finds the same.
    """
    sign, digits = 1 << 63, 1 << _DIGIT_BITS
    found, skipped, middle = 0, 0, None
    for shift in range(64 - _DIGIT_BITS, 63 - bits, -_DIGIT_BITS):
        counts = np.zeros(digits, np.int64)
        for labels, _ in shard.labels():
            raw = of(labels.astype(float)).view(np.uint64)
            keys = np.where(raw >= np.uint64(sign), ~raw, raw | np.uint64(sign))  # in rising order
            places = (keys >> np.uint64(shift)) - np.uint64(found >> shift)
            np.add.at(counts, places[places < digits].astype(np.intp), 1)
        reached = np.r_[skipped, comm.allreduce(counts)].cumsum()
        if not reached[-1]:
            return np.nan
        middle = reached[-1] // 2 if middle is None else middle
        digit = int(np.searchsorted(reached, middle, "right")) - 1
        found, skipped = found | digit << shift, reached[digit]
    return float(np.uint64(found ^ sign if found >= sign else 2**64 - 1 - found).view(float))
