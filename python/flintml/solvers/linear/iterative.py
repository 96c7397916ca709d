"""Fits a linear model by passes over the rows, with whichever method costs less."""

from dataclasses import dataclass, replace

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.shard import Shard
from flintml.solvers.linear.objective import SharedLoss
from flintml.solvers.linear.sample import least_variance
from flintml.solvers.linear.scaling import LinearSettings
from flintml.solvers.optimize.curvature import Curvature
from flintml.solvers.optimize.lbfgs import minimise_lbfgs
from flintml.solvers.optimize.newton import minimise_newton
from flintml.solvers.progress import Checkpoint, Convergence, Progress

_MAX_NEWTON_UNKNOWNS = 1200
# A Hessian of at most this many multiplications takes a moment, and is always worth it.
_CHEAP_HESSIAN = 2e9
_MAX_PASSES_PER_HESSIAN = 25
# An L-BFGS step gains far less than Newton's, so an iteration takes as many as cost a moment.
_CHEAP_ITERATION = 5e7
_MAX_STEPS_PER_ITERATION = 10
_MIN_SAMPLED_VALUES = 1 << 21  # Fewer take a moment anyway.
_SAMPLE_PER_UNKNOWN = 32  # rows, in the first and smallest sample
_WEAK_PENALTY = 1e-5  # Under it, only the rows can show that L-BFGS is near the optimum.
# Past these, means make columns so collinear that a method cannot tell the optimum from a stall.
MAX_NEWTON_COLLINEARITY, _MAX_LBFGS_COLLINEARITY = 1e7, 1e4


@dataclass
class Trail:
    """What a fit leaves on rank 0 for the next, which has the same rows and unknowns."""

    x: np.ndarray | None = None
    hessian: np.ndarray | None = None


def will_settle(settings: LinearSettings, iterations: int = 20) -> bool:
    """Whether Newton's method may run to the optimum, so that its way there cannot show."""
    return settings.max_iter >= iterations and settings.tol <= 1e-5


def minimise_over_rows(
    shard: Shard,
    comm: Communicator,
    shared: SharedLoss,
    start: Checkpoint,
    settings: LinearSettings,
    progress: Progress,
    telling_rows: float = 0.0,
    trail: Trail | None = None,
) -> tuple[np.ndarray, Convergence] | None:
    """Hessians may come from samples, if about ``telling_rows`` rows shape them."""
    # The method depends on the data's shape alone, so that every layout takes the same steps.
    # Only samples differ, and those are for fits that run to the optimum.
    rows = int(comm.allreduce(np.array(shard.rows)))
    scaling, variance = shared.scaling, 0.0
    is_hard = np.any(scaling.stretch() > 1) or scaling.collinearity() > _MAX_LBFGS_COLLINEARITY
    lifetime = _hessian_lifetime(rows, shard.width, shared.outputs, bool(is_hard))
    if lifetime is None:
        shared.narrow()
        if settings.reg_param < _WEAK_PENALTY or not settings.standardization:
            variance = least_variance(shard, comm, scaling.columns, scaling.std)
    if comm.rank != 0:
        shared.follow()
        return None
    problem = shared.problem(settings, start.iteration)
    if lifetime is None:
        cheap_steps = int(_CHEAP_ITERATION / (rows * shared.width * shared.outputs))
        steps = min(max(cheap_steps, 1), _MAX_STEPS_PER_ITERATION)
        solution = minimise_lbfgs(problem, start.state, progress, shared.means(), steps, variance)
    else:
        telling_rows = telling_rows if will_settle(settings) else 0.0
        stride = _first_stride(rows, telling_rows, shard.width, shared.outputs)
        if problem.has_outliers:  # Their curvature changes by orders of magnitude in one step.
            lifetime = stride = 1
        curvature = Curvature(shared.hessian, lifetime, shared.sampled_hessian, stride)
        trail = trail or Trail()
        if trail.hessian is not None:
            curvature.inherit(trail.hessian)
        x = start.state if trail.x is None else trail.x
        solution = minimise_newton(problem, x, progress, curvature)
        trail.x, trail.hessian = solution[0].copy(), curvature.matrix
    shared.dismiss()
    if scaling.collinearity() > (MAX_NEWTON_COLLINEARITY if lifetime else _MAX_LBFGS_COLLINEARITY):
        return solution[0], replace(solution[1], converged=False)
    return solution


def _first_stride(rows: int, telling_rows: float, width: int, outputs: int) -> int:
    """Of a sample that has enough rows for each unknown, and costs at least half a pass."""
    if rows * width < _MIN_SAMPLED_VALUES:
        return 1
    unknowns = outputs * (width + 1)
    passes = 6 + unknowns**2 // (14 * (width + 8 * outputs))
    return min(int(telling_rows / (_SAMPLE_PER_UNKNOWN * unknowns)), 2 * passes)


def _hessian_lifetime(rows: int, width: int, outputs: int, is_hard: bool = False) -> int | None:
    """Keep a Hessian for as many passes as it costs. None if Newton's method would not pay."""
    unknowns = outputs * (width + 1)
    if unknowns > _MAX_NEWTON_UNKNOWNS:
        return None
    if is_hard or rows * unknowns**2 <= _CHEAP_HESSIAN:
        return 1
    # A pass is bound by memory, and a Hessian by arithmetic: about 30 products per value read.
    passes = 2 + unknowns**2 // (30 * (width + 8 * outputs))
    return passes if passes <= _MAX_PASSES_PER_HESSIAN else None
