"""Exact minimisers of a convex quadratic, with or without an L1 term."""

import numpy as np
from scipy.linalg import cho_solve

from flintml.compute.jit import kernel

_MAX_SWEEPS = 20_000


def solve_semidefinite(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve matrix·x = target. Where many x do, take the smallest, so twins share equally."""
    scale = 1 / np.sqrt(np.diagonal(matrix))
    matrix = matrix * scale
    matrix *= scale[:, None]
    target = target * scale
    try:
        lower = np.linalg.cholesky(matrix)
        if np.all(np.diagonal(lower) > 1e-6):
            return scale * cho_solve((lower.T, False), target, check_finite=False)
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-14 * np.sqrt(len(values)) * values[-1]
    return scale * (vectors[:, kept] @ (target @ vectors[:, kept] / values[kept]))


def minimise_model(
    hessian: np.ndarray, gradient: np.ndarray, l1: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Minimise gradient·s + s·hessian·s/2 + Σ l1·|start + s|, and return start + s.

    Coordinate descent finds which entries are zero, and a linear solve then finishes exactly.
    """
    if not l1.any():
        return start - solve_semidefinite(hessian, gradient)
    x, slope = start.copy(), gradient.copy()
    sweeps = 10
    while sweeps <= _MAX_SWEEPS:
        _descend(hessian, l1, x, slope, sweeps)
        exact = _solve_on_support(hessian, gradient, l1, start, x, slope)
        if exact is not None:
            return exact
        sweeps *= 2
    return x


def _solve_on_support(
    hessian: np.ndarray,
    gradient: np.ndarray,
    l1: np.ndarray,
    start: np.ndarray,
    guess: np.ndarray,
    slope: np.ndarray,
) -> np.ndarray | None:
    """The optimum, if it has the guess's signs."""
    # An entry on the verge of leaving zero is let in, so that duplicate columns share.
    free = (guess != 0) | (np.abs(slope) >= l1 * (1 - 1e-9))
    signs = np.where(guess != 0, np.sign(guess), -np.sign(slope))
    x = np.where(free, start, 0.0)
    if free.any():
        pull = gradient + hessian @ (x - start) + l1 * signs
        x[free] -= solve_semidefinite(hessian[np.ix_(free, free)], pull[free])
    slope = gradient + hessian @ (x - start)
    optimal = np.where(free, (x * signs >= 0) | (l1 == 0), np.abs(slope) <= l1 * (1 + 1e-9))
    return x if optimal.all() else None


@kernel
def _descend(
    hessian: np.ndarray, l1: np.ndarray, x: np.ndarray, slope: np.ndarray, sweeps: int
) -> None:
    for _ in range(sweeps):
        moved = False
        for j in range(len(x)):
            pull = hessian[j, j] * x[j] - slope[j]
            value = np.sign(pull) * max(abs(pull) - l1[j], 0.0) / hessian[j, j]
            change = value - x[j]
            if change != 0:
                moved = moved or abs(change) > 1e-15 * abs(value)
                x[j] = value
                for i in range(len(x)):
                    slope[i] += change * hessian[j, i]
        if not moved:
            return
