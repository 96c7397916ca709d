"""Proximal Newton steps: few passes over the rows, whatever the columns' correlation."""

import numpy as np

from flintml.solvers.optimize.problem import Problem, largest
from flintml.solvers.optimize.quadratic import minimise_model
from flintml.solvers.progress import Convergence, Progress

# Separable classes have no optimum. Their gradient only fades, and this is where to stop.
_FLAT_GRADIENT = 1e-10


def minimise_newton(
    problem: Problem, start: np.ndarray, progress: Progress, hessian_lifetime: int = 1
) -> tuple[np.ndarray, Convergence]:
    """Stop once a step moves no entry by more than ``tol`` times the largest.

    A Hessian serves ``hessian_lifetime`` iterations, corrected by BFGS in between.
    """
    point = problem.at(start)
    history = [point.objective]
    for iteration in range(problem.iterations_done, problem.max_iter):
        if largest(point.steepest) <= _FLAT_GRADIENT:
            return point.x, Convergence(iteration, True, point.objective, history)
        if (iteration - problem.iterations_done) % hessian_lifetime == 0:
            hessian = problem.loss.hessian(point.x)
        damped = _damped(hessian, problem.l2)
        target = minimise_model(damped, point.gradient, problem.l1, point.x, problem.box)
        step = target - point.x
        if problem.negligible(largest(step), target):
            return target, Convergence(iteration, True, point.objective, history)
        reached = problem.backtrack(point, lambda length: target - (1 - length) * step)  # noqa: B023
        if reached is None:
            return point.x, Convergence(iteration, True, point.objective, history)
        if hessian_lifetime > 1:
            step = reached.x - point.x
            _correct(hessian, step, reached.gradient - point.gradient - problem.l2 * step)
        point = reached
        history.append(point.objective)
        progress(iteration + 1, point.objective, point.x)
    return point.x, Convergence(problem.max_iter, False, point.objective, history)


def _damped(hessian: np.ndarray, l2: np.ndarray) -> np.ndarray:
    """Add the L2 term, and a trace more so that flat directions stay where they are."""
    damped = hessian.copy()
    np.fill_diagonal(damped, np.maximum(np.diagonal(hessian), 0) * (1 + 1e-10) + l2 + 1e-14)
    return damped


def _correct(hessian: np.ndarray, step: np.ndarray, gradient_change: np.ndarray) -> None:
    """A self-scaling BFGS update, in place."""
    predicted = hessian @ step
    expected, seen = step @ predicted, step @ gradient_change
    if expected > 0 and seen > 1e-6 * expected:
        hessian -= np.outer(predicted, predicted / expected)
        # Curvature falls in all directions as the fit grows sure, and BFGS is slow to learn that.
        hessian *= min(1.0, seen / expected) ** 0.5
        hessian += np.outer(gradient_change, gradient_change / seen)
