"""L-BFGS, for problems too wide for a Hessian. Steps keep to one orthant under L1, or to a box."""

from collections import deque
from collections.abc import Callable

import numpy as np

from flintml.comm.pulse import long_running
from flintml.solvers.optimize.problem import Point, Problem, largest
from flintml.solvers.progress import Convergence, Progress

# A long memory saves passes over the rows, so keep as many steps as fit in this many values.
_MEMORY_VALUES = 1 << 20
_MIN_MEMORY, _MAX_MEMORY = 10, 100
_STALL_WINDOW = 5
_GAIN_WINDOW = 20  # MLlib's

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

    Or, as MLlib does, once many iterations gain less than ``tol`` times the first objective.

    ``means`` has a row m for each equal run of unknowns, over which the loss's Hessian is roughly
    a multiple of I + m·mᵀ. That is so for columns with unit variance and the means m.
    """
    point, memory = problem.at(start), _Memory(problem.l2, means)
    moves, history = deque([np.inf], maxlen=_STALL_WINDOW), [point.objective]
    for iteration in range(problem.iterations_done, problem.max_iter):
        for step in range(steps_per_iteration):
            # Outliers can make Huber's objective as large as they like, but not its gradient.
            small = max(problem.tol * min(point.objective, 1.0), 1e-10)
            flat = np.linalg.norm(point.steepest) <= small
            stalled = problem.negligible(sum(moves), point.x)
            done = flat or stalled or _gains_little(history, problem.tol)
            reached, move = (None, 0.0) if done else _advance(problem, point, memory)
            if reached is None:
                if step:
                    history.append(point.objective)
                    progress(iteration + 1, point.objective, None)
                return point.x, Convergence(iteration + (step > 0), True, point.objective, history)
            memory.learn(reached.x - point.x, reached.gradient - point.gradient)
            moves.append(move)
            point = reached
        history.append(point.objective)
        progress(iteration + 1, point.objective, point.x)
    return point.x, Convergence(problem.max_iter, False, point.objective, history)


def _add_multiple(total: np.ndarray, factor: float, vector: np.ndarray) -> np.ndarray:
    """In place."""
    from scipy.linalg.blas import daxpy

    return daxpy(vector, total, a=factor)


def _gains_little(history: list[float], tol: float) -> bool:
    if len(history) < _GAIN_WINDOW:
        return False
    return history[-_GAIN_WINDOW] - history[-1] <= tol * min(history[0], 1.0)


class _Memory:
    """An estimate of the inverse Hessian: a guess from the means, corrected by recent steps."""

    def __init__(self, l2: np.ndarray, means: np.ndarray) -> None:
        length = min(max(_MEMORY_VALUES // max(1, len(l2)), _MIN_MEMORY), _MAX_MEMORY)
        self.pairs: deque[Pair] = deque(maxlen=length)
        self._l2 = l2
        self._means = means if means.any() else None

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        if (curvature := float(step @ change)) > 0:
            self.pairs.append((step, change, curvature))

    @long_running
    def descend(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        """The step that the estimate calls for, if only the ``free`` entries may move."""
        if free is None or free.all():
            runs = None if self._means is None else _Runs(self._means, np.arange(len(gradient)))
            return _two_loops(-gradient, list(self.pairs), self._l2, runs)
        kept, direction = np.flatnonzero(free), np.zeros(len(gradient))
        if len(kept):
            parts = [(step.take(kept), change.take(kept)) for step, change, _ in self.pairs]
            pairs = [(s, c, curvature) for s, c in parts if (curvature := float(s @ c)) > 0]
            runs = None if self._means is None else _Runs(self._means, kept)
            direction[kept] = _two_loops(-gradient[kept], pairs, self._l2[kept], runs)
        return direction


class _Runs:
    """The means of some unknowns, and where each row of means lies among those."""

    def __init__(self, means: np.ndarray, kept: np.ndarray) -> None:
        self._means = means.take(kept)
        self._ends = np.searchsorted(kept, means.shape[1] * np.arange(1, len(means)))

    def solve(self, vector: np.ndarray, extra: np.ndarray | float) -> np.ndarray:
        """Solve (I + diag(extra) + m·mᵀ)·x = vector for each row m.

        It applies the inverse's square root twice, since the inverse rounds huge means away.
        """
        scale = 1 / np.sqrt(1 + extra)
        result, means = vector * scale, self._means * scale
        for own, mean in zip(
            np.split(result, self._ends), np.split(means, self._ends), strict=True
        ):
            stretch = np.sqrt(1 + mean @ mean)
            for _ in range(2):
                own -= mean * (mean @ own / stretch / (stretch + 1))
        return result * scale


def _two_loops(
    vector: np.ndarray, pairs: list[Pair], l2: np.ndarray, runs: _Runs | None
) -> np.ndarray:
    """Apply the inverse Hessian's estimate. It works in place: wide temporaries cost the most."""
    factors = []
    for step, change, curvature in reversed(pairs):
        factors.append(step @ vector / curvature)
        vector = _add_multiple(vector, -factors[-1], change)
    multiple = _loss_multiple(*pairs[-1][:2], l2, runs) if pairs else 1.0
    if runs:
        vector = runs.solve(vector, l2 / multiple) / multiple
    else:
        vector /= l2 + multiple
    if not pairs:
        vector /= max(1.0, float(np.linalg.norm(vector)))
    for (step, change, curvature), factor in zip(pairs, reversed(factors), strict=True):
        vector = _add_multiple(vector, factor - change @ vector / curvature, step)
    return vector


def _loss_multiple(
    step: np.ndarray, change: np.ndarray, l2: np.ndarray, runs: _Runs | None
) -> float:
    """The penalty's curvature is known, so only the loss's is taken from the last step."""
    change = change - l2 * step
    square, curvature = change @ (runs.solve(change, 0.0) if runs else change), step @ change
    return float(square / curvature) if min(square, curvature) > 0 else 1.0


def _advance(problem: Problem, point: Point, memory: _Memory) -> tuple[Point | None, float]:
    """The next point, and the largest move that was planned, however short the step taken."""
    path, move = _plan(problem, point, memory)
    reached = problem.backtrack(point, path)
    if reached is None and memory.pairs:  # The memory may mislead, so try once without it.
        memory.pairs.clear()
        return _advance(problem, point, memory)
    return reached, move


def _plan(
    problem: Problem, point: Point, memory: _Memory
) -> tuple[Callable[[float], np.ndarray], float]:
    """A path, and its largest move. An entry may reach a bound, or zero under L1, but not cross."""
    x, piece = point.x, problem.smooth_around(point)
    if piece is None:
        direction = memory.descend(point.steepest)
        return lambda length: _add_multiple(x.copy(), length, direction), largest(direction)
    free = (point.steepest != 0) | ((piece.lower < x) & (x < piece.upper))
    direction = memory.descend(point.steepest, free)
    # If that counts on moving entries that cannot leave an edge, plan again without them.
    if (blocked := piece.blocks(x, direction)).any():
        direction = memory.descend(point.steepest, free & ~blocked)

    def path(length: float) -> np.ndarray:
        return piece.clip(x + length * direction)

    return path, largest(path(1.0) - x)
