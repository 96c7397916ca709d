"""What the minimizers do for unknowns whose columns have outliers: those with a ``stretch``.

A logistic row's loss fades as exp(-margin), but an outlier multiplies its curvature by the square
of its size. Until that has faded too, each step adds about 1 to its margin and gains next to
nothing, although the other rows may call for a step that is a billion times longer.
"""

import numpy as np

from flintml.solvers.optimize.problem import Point, Problem

_GROWTH = 8
_MAX_PASSES = 200


def extrapolate(problem: Problem, point: Point, step: np.ndarray) -> Point:
    """Repeat ``step`` in the unsettled entries, ever longer, each until its gradient turns.

    The loss is convex, so that descends, however little of the gain shows through rounding.
    """
    step = np.where(problem.unsettled(point) & (step * point.steepest < 0), step, 0.0)
    piece = problem.smooth_around(point)
    for _ in range(_MAX_PASSES):
        if not step.any():
            break
        trial = problem.at(piece.clip(point.x + step) if piece else point.x + step)
        if (turned := (step != 0) & ~(step * trial.steepest < 0)).any():
            step[turned] = 0.0
        else:
            point, step = trial, step * _GROWTH
    return point


def hides_other_rows(
    hessian: np.ndarray, stretch: np.ndarray | float, outputs: int, resolution: float = 1e-13
) -> bool:
    """Whether columns share outliers so large that rounding hides how the columns differ.

    ``resolution`` is the least share of its diagonal that the Hessian shows well enough.
    """
    diagonal = np.diagonal(hessian)
    swamped = ((stretch > 1) & (diagonal * resolution > 0.1 / stretch**2)).reshape(outputs, -1)
    if outputs > 1:  # Softmax ignores what all classes share, so there is nothing to see there.
        swamped[0] &= ~swamped.all(axis=0)
    kept = np.flatnonzero(swamped)
    scale = np.sqrt(diagonal[kept])
    values = np.linalg.eigvalsh(hessian[np.ix_(kept, kept)] / scale / scale[:, None])
    return bool((values < resolution).any())
