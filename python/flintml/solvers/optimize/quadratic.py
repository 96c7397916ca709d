"""Exact minimizers of a convex quadratic, alone, with an L1 term, or within bounds."""

import numpy as np

from flintml.comm.liveness import long_running
from flintml.compute.array_types import F64_1D, F64_2D, Out
from flintml.compute.cpu.jit import kernel
from flintml.solvers.optimize.problem import Box, orthant

_MAX_SWEEPS = 20_000
_SOLVED_PER_SWEEP = 50  # A linear solve costs about one sweep for every so many unknowns.
_SOLVE_OVERHEAD = 8_000_000  # multiplications
_PANEL = 64


@long_running
def solve_semidefinite(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve matrix·x = target. Where many x do, take the smallest, so twins share equally."""
    scale = 1 / np.sqrt(np.diagonal(matrix))
    matrix = matrix * scale
    matrix *= scale[:, None]
    target = target * scale
    try:
        lower = np.linalg.cholesky(matrix)
        if np.all(np.diagonal(lower) > 1e-6):
            return scale * _solve_factored(lower, target)
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-14 * np.sqrt(len(values)) * values[-1]
    return scale * (vectors[:, kept] @ (target @ vectors[:, kept] / values[kept]))


def _solve_factored(lower: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve lower·lowerᵀ·x = target. SciPy's routine would cost a new worker a slow import."""
    x = target.copy()
    parts = [slice(start, start + _PANEL) for start in range(0, len(x), _PANEL)]
    for part in parts:
        known = slice(part.start)
        x[part] = np.linalg.solve(lower[part, part], x[part] - lower[part, known] @ x[known])
    for part in reversed(parts):
        known = slice(part.stop, None)
        x[part] = np.linalg.solve(lower[part, part].T, x[part] - x[known] @ lower[known, part])
    return x


@long_running
def minimize_model(
    hessian: np.ndarray,
    gradient: np.ndarray,
    l1: np.ndarray,
    start: np.ndarray,
    box: Box | None = None,
) -> np.ndarray:
    """Minimize gradient·s + s·hessian·s/2 + Σ l1·|start + s|, and return start + s.

    Coordinate descent finds which entries are zero or at a bound, and a linear solve then finishes
    exactly. Descent crawls where columns are correlated, so as much work again goes into solves.
    """
    if not l1.any():
        unbounded = start - solve_semidefinite(hessian, gradient)
        if box is None or np.array_equal(box.clip(unbounded), unbounded):
            return unbounded
    limits = box or Box(np.full(len(start), -np.inf), np.full(len(start), np.inf))
    x, slope = start.copy(), gradient.copy()
    # On a small matrix, Python's share of a solve is worth this many sweeps.
    overhead = _SOLVE_OVERHEAD // (len(x) + 100) ** 2
    sweeps, spent = 10 + overhead, 0
    while spent <= _MAX_SWEEPS * (1 + overhead // 10):
        _descend(hessian, l1, *limits, x, slope, sweeps)
        if box:
            linear_term, piece, free = gradient, box, ~box.blocks(x, -slope)
        else:
            # An entry on the verge of leaving zero is let in, so that duplicate columns share.
            signs = np.where(x != 0, np.sign(x), -np.sign(slope))
            linear_term, piece = gradient + l1 * signs, orthant(signs, l1)
            free = (x != 0) | (np.abs(slope) >= l1 * (1 - 1e-9))
        inside = (piece.lower < x) & (x < piece.upper)
        solves = 1 + int(sweeps / (overhead + (1 + np.count_nonzero(inside)) / _SOLVED_PER_SWEEP))
        x, arrived = _walk(hessian, linear_term, start, x, piece, free, solves)
        slope = gradient + hessian @ (x - start)
        if box:
            settled = box.blocks(x, -slope) | (np.abs(slope) <= 1e-12 * np.abs(gradient).max())
        else:
            settled = (np.abs(slope) <= l1 * (1 + 1e-9)) | (l1 == 0)
        if arrived and free[inside].all() and np.all(free | settled):
            break
        spent += sweeps
        sweeps += sweeps // 2
    return x


def _walk(
    hessian: np.ndarray,
    gradient: np.ndarray,
    start: np.ndarray,
    x: np.ndarray,
    piece: Box,
    free: np.ndarray,
    solves: int,
) -> tuple[np.ndarray, bool]:
    """Head for the optimum of the ``free`` entries, and say whether it got there.

    One that reaches an edge of the ``piece`` stays there, and is taken out of ``free``.
    """
    for _ in range(solves):
        target = np.where(free, start, x)
        if free.any():
            linear_term = gradient + hessian @ (target - start)
            target[free] -= solve_semidefinite(hessian[np.ix_(free, free)], linear_term[free])
        edges = piece.clip(target)
        crossing = np.flatnonzero(edges != target)
        if not len(crossing):
            return target, True
        lengths = (edges - x)[crossing] / (target - x)[crossing]
        free[crossing[lengths == lengths.min()]] = False
        x = np.where(free, piece.clip(x + lengths.min() * (target - x)), edges)
    return x, False


@kernel
def _descend(
    hessian: F64_2D,
    l1: F64_1D,
    lower: F64_1D,
    upper: F64_1D,
    x: Out[F64_1D],
    slope: Out[F64_1D],
    sweeps: int,
) -> None:
    for _ in range(sweeps):
        moved = False
        for j in range(len(x)):
            linear_term = hessian[j, j] * x[j] - slope[j]
            value = np.sign(linear_term) * max(abs(linear_term) - l1[j], 0.0) / hessian[j, j]
            value = min(max(value, lower[j]), upper[j])
            change = value - x[j]
            if change != 0:
                moved = moved or abs(change) > 1e-15 * abs(value)
                x[j] = value
                for i in range(len(x)):
                    slope[i] += change * hessian[j, i]
        if not moved:
            return
