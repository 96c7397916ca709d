"""L-BFGS, orthant-wise where there is an L1 term: for problems too wide for a Hessian."""

from collections import deque
from collections.abc import Callable

import numpy as np

from flintml.solvers.optimize.problem import Point, Problem
from flintml.solvers.progress import Convergence, Progress

# A long memory saves passes over the rows, so keep as many steps as fit in this many values.
_MEMORY_VALUES = 1 << 20
_MIN_MEMORY, _MAX_MEMORY = 10, 100
_STALL_WINDOW = 5

# A step, the gradient's change over it, and their product.
Pair = tuple[np.ndarray, np.ndarray, float]


def minimise_lbfgs(
    problem: Problem,
    start: np.ndarray,
    progress: Progress,
    means: np.ndarray,
    steps_per_iteration: int = 1,
) -> tuple[np.ndarray, Convergence]:
    """Stop at a small gradient, or once a few steps move no entry by ``tol`` times the largest.

    ``means`` has a row m for each equal run of unknowns, over which the loss's Hessian is roughly
    a multiple of I + m·mᵀ. That is so for columns with unit variance and the means m.
    """
    point, memory = problem.at(start), _Memory(problem.l2, means)
    moves = deque([np.inf], maxlen=_STALL_WINDOW)
    for iteration in range(problem.iterations_done, problem.max_iter):
        for step in range(steps_per_iteration):
            flat = np.linalg.norm(point.steepest) <= max(problem.tol * point.objective, 1e-10)
            stalled = sum(moves) <= problem.tol * np.abs(point.x).max(initial=0)
            reached, move = (None, 0.0) if flat or stalled else _advance(problem, point, memory)
            if reached is None:
                if step:
                    progress(iteration + 1, point.objective, None)
                return point.x, Convergence(iteration + (step > 0), True, point.objective)
            memory.learn(reached.x - point.x, reached.gradient - point.gradient)
            moves.append(move)
            point = reached
        progress(iteration + 1, point.objective, point.x)
    return point.x, Convergence(problem.max_iter, False, point.objective)


class _Memory:
    """An estimate of the inverse Hessian: a guess from the means, corrected by recent steps."""

    def __init__(self, l2: np.ndarray, means: np.ndarray) -> None:
        length = min(max(_MEMORY_VALUES // max(1, len(l2)), _MIN_MEMORY), _MAX_MEMORY)
        self.pairs: deque[Pair] = deque(maxlen=length)
        self._l2 = l2
        self._means = means

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        if (curvature := float(step @ change)) > 0:
            self.pairs.append((step, change, curvature))

    def solve(self, vector: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The two-loop recursion over the free entries."""
        pairs, means = list(self.pairs), self._means * free.reshape(self._means.shape)
        if not free.all():
            masked = [(step * free, change * free) for step, change, _ in pairs]
            pairs = [(s, c, curvature) for s, c in masked if (curvature := float(s @ c)) > 0]
        result, factors = vector.copy(), []
        for step, change, curvature in reversed(pairs):
            factors.append(step @ result / curvature)
            result -= factors[-1] * change
        # The penalty's curvature is known, so only the loss's is taken from the last step.
        multiple = self._loss_multiple(*pairs[-1][:2], means) if pairs else 1.0
        result = _solve_guess(result, means, self._l2 / multiple) / multiple
        if not pairs:
            result /= max(1.0, float(np.linalg.norm(result)))
        for (step, change, curvature), factor in zip(pairs, reversed(factors), strict=True):
            result += (factor - change @ result / curvature) * step
        return result

    def _loss_multiple(self, step: np.ndarray, change: np.ndarray, means: np.ndarray) -> float:
        change = change - self._l2 * step
        square, curvature = change @ _solve_guess(change, means, np.zeros(len(step))), step @ change
        return float(square / curvature) if min(square, curvature) > 0 else 1.0


def _solve_guess(vector: np.ndarray, means: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """Solve (I + diag(extra) + m·mᵀ)·x = vector for each row m.

    It applies the inverse's square root twice, since the inverse itself rounds huge means away.
    """
    scale = 1 / np.sqrt(1 + extra.reshape(means.shape))
    result, means = vector.reshape(means.shape) * scale, means * scale
    stretch = np.sqrt(1 + np.einsum("ij,ij->i", means, means))
    for _ in range(2):
        result -= means * (np.einsum("ij,ij->i", means, result) / stretch / (stretch + 1))[:, None]
    return (result * scale).ravel()


def _advance(problem: Problem, point: Point, memory: _Memory) -> tuple[Point | None, float]:
    """The next point, and the largest move that was planned, however short the step taken."""
    path = _path(problem, point, memory)
    reached = problem.backtrack(point, path)
    if reached is None and memory.pairs:  # The memory may mislead, so try once without it.
        memory.pairs.clear()
        return _advance(problem, point, memory)
    return reached, float(np.abs(path(1.0) - point.x).max())


def _path(problem: Problem, point: Point, memory: _Memory) -> Callable[[float], np.ndarray]:
    """Along the path an entry under L1 may reach zero, but not cross it."""
    penalised = problem.l1 > 0
    orthant = np.where(point.x == 0, -np.sign(point.steepest), np.sign(point.x))
    free = ~penalised | (orthant != 0)
    direction = -memory.solve(point.steepest, free)
    # If that counts on moving entries that cannot leave zero, plan again without them.
    blocked = penalised & (point.x == 0) & (direction * orthant < 0)
    if blocked.any():
        direction = -memory.solve(point.steepest * ~blocked, free & ~blocked)

    def path(length: float) -> np.ndarray:
        x = point.x + length * direction
        return np.where(penalised & (x * orthant <= 0), 0.0, x)

    return path
