"""L-BFGS, orthant-wise where there is an L1 term: for problems too wide for a Hessian."""

from collections import deque
from collections.abc import Callable

import numpy as np

from flintml.solvers.optimize.problem import Point, Problem
from flintml.solvers.progress import Convergence, Progress

_MEMORY = 10
_STALL_WINDOW = 20

# A step, the gradient's change over it, and their product.
Pair = tuple[np.ndarray, np.ndarray, float]


def minimise_lbfgs(
    problem: Problem, start: np.ndarray, progress: Progress
) -> tuple[np.ndarray, Convergence]:
    """Stop as MLlib does: at a small gradient, or when the objective has stalled."""
    point = problem.at(start)
    stall = problem.tol * abs(point.objective)
    recent = deque([point.objective], maxlen=_STALL_WINDOW)
    pairs: deque[Pair] = deque(maxlen=_MEMORY)
    for iteration in range(problem.max_iter):
        flat = np.linalg.norm(point.steepest) <= max(problem.tol * point.objective, 1e-10)
        stalled = len(recent) == _STALL_WINDOW and recent[0] - point.objective <= stall
        reached = None if flat or stalled else _advance(problem, point, pairs)
        if reached is None:
            return point.x, Convergence(iteration, True, point.objective)
        step, change = reached.x - point.x, reached.gradient - point.gradient
        if (curvature := float(step @ change)) > 0:
            pairs.append((step, change, curvature))
        point = reached
        recent.append(point.objective)
        progress(iteration + 1, point.objective)
    return point.x, Convergence(problem.max_iter, False, point.objective)


def _advance(problem: Problem, point: Point, pairs: deque[Pair]) -> Point | None:
    reached = problem.backtrack(point, _path(problem, point, pairs))
    if reached is None and pairs:  # The memory may mislead, so try once without it.
        pairs.clear()
        return _advance(problem, point, pairs)
    return reached


def _path(problem: Problem, point: Point, pairs: deque[Pair]) -> Callable[[float], np.ndarray]:
    """Along the path an entry under L1 may reach zero, but not cross it."""
    penalised = problem.l1 > 0
    resting = penalised & (point.x == 0) & (point.steepest == 0)
    direction = -_apply_inverse_hessian(point.steepest, pairs, 1 / (1 + problem.l2), ~resting)
    orthant = np.where(point.x == 0, -np.sign(point.steepest), np.sign(point.x))

    def path(length: float) -> np.ndarray:
        x = point.x + length * direction
        return np.where(penalised & (x * orthant <= 0), 0.0, x)

    return path


def _apply_inverse_hessian(
    vector: np.ndarray, pairs: deque[Pair], diagonal: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """The two-loop recursion over the free entries, from a multiple of ``diagonal``."""
    usable = list(pairs)
    if not free.all():
        masked = [(step * free, change * free) for step, change, _ in pairs]
        usable = [(s, c, float(s @ c)) for s, c in masked if s @ c > 0]
    result, factors = vector.copy(), []
    for step, change, curvature in reversed(usable):
        factors.append(step @ result / curvature)
        result -= factors[-1] * change
    result *= diagonal
    if usable:
        _, change, curvature = usable[-1]
        result *= curvature / (change @ (diagonal * change))
    else:
        result /= max(1.0, float(np.linalg.norm(result)))
    for (step, change, curvature), factor in zip(usable, reversed(factors), strict=True):
        result += (factor - change @ result / curvature) * step
    return result
