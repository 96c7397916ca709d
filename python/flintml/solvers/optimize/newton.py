"""Proximal Newton steps: few passes over the rows, whatever the columns' correlation."""

import numpy as np

from flintml.solvers.optimize.curvature import Curvature
from flintml.solvers.optimize.problem import Point, Problem, largest
from flintml.solvers.optimize.quadratic import minimise_model
from flintml.solvers.progress import Convergence, Progress

# Separable classes have no optimum. Their gradient only fades, and this is where to stop.
_FLAT_GRADIENT = 1e-10


def minimise_newton(
    problem: Problem, start: np.ndarray, progress: Progress, curvature: Curvature | None = None
) -> tuple[np.ndarray, Convergence]:
    """Stop once a step moves no entry by more than ``tol`` times the largest."""
    curvature = curvature or Curvature(problem.loss.hessian)
    point = problem.at(start)
    history = [point.objective]
    for iteration in range(problem.iterations_done, problem.max_iter):
        flat = largest(point.steepest) <= _FLAT_GRADIENT
        reached = point.x if flat else _advance(problem, point, curvature)
        if not isinstance(reached, Point):
            return reached, Convergence(iteration, True, point.objective, history)
        step = reached.x - point.x
        curvature.learn(step, reached.gradient - point.gradient - problem.l2 * step)
        point = reached
        history.append(point.objective)
        progress(iteration + 1, point.objective, point.x)
    return point.x, Convergence(problem.max_iter, False, point.objective, history)


def _advance(problem: Problem, point: Point, curvature: Curvature) -> Point | np.ndarray:
    """The next point, or the optimum."""
    damped = _damped(curvature.at(point.x), problem.l2)
    target = minimise_model(damped, point.gradient, problem.l1, point.x, problem.box)
    step = target - point.x
    if problem.negligible(largest(step), target):
        return target
    if curvature.gives_up_on(step):
        return _advance(problem, point, curvature)
    # A sample can be far out, and then a new Hessian costs less than a long search.
    tries = 2 if curvature.is_rough else None
    reached = problem.backtrack(point, lambda length: target - (1 - length) * step, tries)
    if reached is None and curvature.is_rough and not problem.is_noise(point, target):
        curvature.distrust()
        return _advance(problem, point, curvature)
    return reached or point.x


def _damped(hessian: np.ndarray, l2: np.ndarray) -> np.ndarray:
    """Add the L2 term, and a trace more so that flat directions stay where they are."""
    damped = hessian.copy()
    np.fill_diagonal(damped, np.maximum(np.diagonal(hessian), 0) * (1 + 1e-10) + l2 + 1e-14)
    return damped
