"""Fits a linear model by passes over the rows, with whichever method costs less."""

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.shard import Shard
from flintml.solvers.linear.objective import SharedLoss
from flintml.solvers.linear.scaling import LinearSettings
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


def minimise_over_rows(
    shard: Shard,
    comm: Communicator,
    shared: SharedLoss,
    start: Checkpoint,
    settings: LinearSettings,
    progress: Progress,
) -> tuple[np.ndarray, Convergence] | None:
    # The method depends on the data's shape alone, so that every layout takes the same steps.
    rows = int(comm.allreduce(np.array(shard.rows)))
    lifetime = _hessian_lifetime(rows, shard.width, shared.outputs)
    if lifetime is None:
        shared.narrow()
    if comm.rank != 0:
        shared.follow()
        return None
    problem = shared.problem(settings, start.iteration)
    if lifetime is None:
        cheap_steps = int(_CHEAP_ITERATION / (rows * shared.width * shared.outputs))
        steps = min(max(cheap_steps, 1), _MAX_STEPS_PER_ITERATION)
        solution = minimise_lbfgs(problem, start.state, progress, shared.means(), steps)
    else:
        solution = minimise_newton(problem, start.state, progress, lifetime)
    shared.dismiss()
    return solution


def _hessian_lifetime(rows: int, width: int, outputs: int) -> int | None:
    """Keep a Hessian for as many passes as it costs. None if Newton's method would not pay."""
    unknowns = outputs * (width + 1)
    if unknowns > _MAX_NEWTON_UNKNOWNS:
        return None
    if rows * unknowns**2 <= _CHEAP_HESSIAN:
        return 1
    # A pass is bound by memory, and a Hessian by arithmetic: about 30 products per value read.
    passes = 2 + unknowns**2 // (30 * (width + 8 * outputs))
    return passes if passes <= _MAX_PASSES_PER_HESSIAN else None
