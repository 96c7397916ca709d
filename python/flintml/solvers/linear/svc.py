"""The linear support vector machine: the hinge loss with an L2 penalty.

The hinge has a kink, on which Newton's method and L-BFGS both stall. So the solver minimizes a
smoothed hinge, in stages of less and less smoothing, each of which starts from the last.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.losses import Loss
from flintml.compute.shard import Shard
from flintml.predictors.svc import SVCPredictor
from flintml.solvers.base import Checkpoint, Convergence, FitResult, Progress, no_progress
from flintml.solvers.linear.grid import LinearGrid
from flintml.solvers.linear.iterative import (
    Solution,
    WarmStart,
    minimize_over_rows,
    runs_to_optimum,
)
from flintml.solvers.linear.objective import DistributedObjective
from flintml.solvers.linear.standardization import LinearSettings, Standardization, standardize
from flintml.solvers.moments import Moments, merge_moments

_FIRST_SMOOTHING = 1.0
_SHRINK = 4  # one stage's smoothing over the next one's
_LEAST_SMOOTHING = 1e-13  # Less would be lost in the margins' rounding.
_NO_SMOOTHING = 1e-100  # 0 would divide by zero at the kink.
# The share of rows that have much curvature is about the smoothing. Where it is smaller than this,
# one stage's Hessian still serves the next as well as a sample would.
_LEAST_CURVED_SHARE = 1 / 64
_LEAST_GAIN = 1e-12  # It ends a fit whose objective or ``tol`` is 0.


@dataclass(frozen=True)
class SmoothedHingeLoss(Loss):
    """The hinge max(0, z) as (z + √(z² + smoothing²)) / 2, where z is 1 less the signed margin.

    It is above the hinge by at most smoothing / 2. Unlike a hinge with a rounded corner, it is
    curved at every row, so a Hessian is never empty.
    """

    smoothing: float

    cuda_value = """
        double sign = 1 - 2 * label, z = 1 + sign * margin;
        double root = sqrt(z * z + smoothing * smoothing);
        double loss = fmax(z, 0.0) + smoothing * smoothing / 2 / (root + fabs(z));
        gradient = sign * loss / root;
        return loss;
    """
    cuda_hessian = """
        double z = 1 + (1 - 2 * label) * margin, square = z * z + smoothing * smoothing;
        return smoothing * smoothing / 2 / square / sqrt(square);
    """

    @classmethod
    def example(cls) -> Loss:
        return cls(smoothing=0.25)

    def value_and_gradient(
        self, margins: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        sign = 1 - 2 * labels
        z = 1 + sign * margins[:, 0]
        root = np.sqrt(z * z + self.smoothing**2)
        # z + root would cancel where z is far below 0.
        loss = np.maximum(z, 0) + self.smoothing**2 / 2 / (root + np.abs(z))
        return loss, (sign * loss / root)[:, None]

    def hessian(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        square = np.square(1 + (1 - 2 * labels[:, None]) * margins) + self.smoothing**2
        return self.smoothing**2 / 2 / square / np.sqrt(square)


def fit_svc(
    shard: Shard,
    comm: Communicator,
    settings: LinearSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
    moments: Moments | None = None,
) -> FitResult[SVCPredictor] | None:
    """Minimize the mean hinge loss plus the L2 penalty. Rank 0 gets the model."""
    moments = moments or merge_moments(shard.sum_columns(), comm)
    share = float(moments.mean[-1])  # of the class 1
    if settings.fit_intercept and moments.variance[-1] == 0:
        predictor = SVCPredictor(np.zeros(shard.num_features), 1.0 if share else -1.0)
        return FitResult(predictor, Convergence(objective=0.0))

    scaling = standardize(shard, comm, moments, settings)
    start = start or Checkpoint(0, np.inf, np.append(scaling.start(), _FIRST_SMOOTHING))
    path = _SmoothingPath(start, settings, progress)
    # A rare class, or a few heavy weights, leave the curvature to fewer rows.
    effective_rows = moments.weight**2 / moments.weight_squares * 2 * min(share, 1 - share)
    if not runs_to_optimum(settings, iterations=50):
        effective_rows = 0.0
    stages = _Stages(shard, comm, scaling, moments.weight, settings, effective_rows)

    while smoothing := comm.broadcast(np.array([path.smoothing])).item():
        if solution := stages.solve(smoothing, path.next_start, path.iterations, path.report):
            path.advance(*solution)
    objective = stages.measure(path.best)
    if objective == settings.reg_param == 0:
        path.switch_to(*_widen_margin(stages, comm, path, progress))
    if comm.rank != 0:
        return None
    coefficients, intercepts = scaling.to_model(path.best)
    predictor = SVCPredictor(coefficients[0], float(intercepts[0]))
    return FitResult(predictor, path.convergence(objective))


SVC_GRID = LinearGrid(fit_svc, SVCPredictor)


@dataclass
class _Stages:
    """Solves the smoothed problems of one fit. All ranks make the same calls."""

    shard: Shard
    comm: Communicator
    scaling: Standardization
    total_weight: float
    settings: LinearSettings
    effective_rows: float
    warm_start: WarmStart = field(default_factory=WarmStart)

    def solve(
        self, smoothing: float, x: np.ndarray, iterations_done: int, progress: Progress
    ) -> Solution | None:
        """Minimize from ``x``, as closely as the smoothing deserves. Rank 0 gets the result."""
        loss = SmoothedHingeLoss(smoothing)
        self.warm_start.x = None  # Only the Hessian is inherited.
        return minimize_over_rows(
            self.shard,
            self.comm,
            DistributedObjective(self.shard, self.comm, loss, self.scaling, self.total_weight),
            Checkpoint(iterations_done, np.inf, x),
            replace(self.settings, tol=max(smoothing / 10, self.settings.tol)),
            progress,
            self.effective_rows * max(smoothing, _LEAST_CURVED_SHARE),
            self.warm_start,
        )

    def measure(self, x: np.ndarray) -> float:
        """The objective at rank 0's ``x``, without smoothing. Every rank gets it."""
        no_iteration_left = self.settings.max_iter
        solution = self.solve(_NO_SMOOTHING, x, no_iteration_left, no_progress)
        objective = solution[1].history[-1] if solution else 0.0
        return self.comm.broadcast(
            np.array([objective if objective > _NO_SMOOTHING else 0.0])
        ).item()


def _widen_margin(
    stages: _Stages, comm: Communicator, path: "_SmoothingPath", progress: Progress
) -> tuple[np.ndarray, int]:
    """Choose among the models that separate the classes, and count the iterations so far.

    Without a penalty they are all optimal, but one with a wide margin predicts best. So this
    follows a vanishing penalty until the classes are separated. Failing that, ``path.best`` stays.
    """

    def report(iteration: int, objective: float, state: np.ndarray | None) -> None:
        progress(iteration, 0.0, None)  # A later attempt resumes from the first path.

    x, iterations, smoothing = stages.scaling.start(), path.iterations, _FIRST_SMOOTHING
    while smoothing >= _LEAST_SMOOTHING:
        if comm.broadcast(np.array([iterations])).item() >= stages.settings.max_iter:
            break
        scaling = stages.scaling.with_ridge(smoothing**2)
        penalized = replace(stages, scaling=scaling, effective_rows=0.0, warm_start=WarmStart())
        if solution := penalized.solve(smoothing, x, iterations, report):
            x, iterations = solution[0], solution[1].iterations
        if stages.measure(x) == 0:
            return x, iterations
        smoothing /= _SHRINK
    return path.best, iterations


class _SmoothingPath:
    """Rank 0's record of the stages, from which it chooses the next one.

    A checkpoint's state is the unknowns, and then the smoothing.
    """

    def __init__(self, start: Checkpoint, settings: LinearSettings, progress: Progress) -> None:
        self.smoothing = float(start.state[-1])  # of the next stage, or 0 after the last
        self.next_start = self.best = start.state[:-1]
        self.iterations = start.iteration
        self._settings = settings
        self._progress = progress
        self._objective = np.inf  # at ``best``, under its stage's smoothing
        self._history: list[float] = []
        self._converged = False

    def report(self, iteration: int, objective: float, x: np.ndarray | None) -> None:
        """The ``Progress`` of the current stage."""
        self._progress(iteration, objective, None if x is None else np.append(x, self.smoothing))

    def advance(self, x: np.ndarray, stage: Convergence) -> None:
        """Take a stage's solution, and plan the next stage or end the path."""
        is_first, objective = not self._history, stage.history[-1]
        self._history += stage.history if is_first else stage.history[1:]
        self.iterations = stage.iterations
        # The optimum is convex in the smoothing, so this bounds what all later stages can gain.
        left = abs(self._objective - objective) / (_SHRINK - 1)
        is_near = left <= self._settings.tol * objective + _LEAST_GAIN
        self._converged = is_near and stage.converged

        if objective <= self._objective:
            # The solution moves about in proportion to the smoothing.
            self.next_start = x if is_first else x + (x - self.best) / _SHRINK
            self.best, self._objective = x, objective
        else:  # The stage stopped before it had made up for a poor start.
            self.next_start = self.best
        self.smoothing /= _SHRINK
        if (
            is_near
            or self.iterations >= self._settings.max_iter
            or self.smoothing < _LEAST_SMOOTHING
        ):
            self.smoothing = 0.0

    def switch_to(self, x: np.ndarray, iterations: int) -> None:
        """Take another model without loss, which further iterations have found."""
        self._history += [0.0] * (iterations - self.iterations)
        self.best = x
        self.iterations = iterations
        self._converged = True

    def convergence(self, objective: float) -> Convergence:
        """How the path ended, given the objective without smoothing at ``best``.

        A smoothed objective is an upper bound, so the history holds the least bound so far.
        """
        bounds = np.maximum(np.minimum.accumulate(self._history), objective)
        history = [*bounds[:-1].tolist(), objective]
        return Convergence(self.iterations, self._converged, objective, history)
