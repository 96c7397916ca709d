"""Lloyd's iterations: move each center to the mean of its rows, until all settle."""

import numpy as np
from scipy.sparse import csr_array

from flintml.comm.liveness import long_running
from flintml.compute.block import Matrix, is_dense
from flintml.compute.matrices import row_squares, stored_as
from flintml.solvers.base import Checkpoint, Convergence, Progress, no_progress
from flintml.solvers.kmeans.update import LloydStep, LloydUpdater

_MAX_CHECKPOINT_VALUES = 1 << 26  # It travels as one message, and again with each task.


def run_lloyd(
    updater: LloydUpdater,
    centers: Matrix,
    max_iter: int,
    tol: float,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> tuple[Matrix, Convergence]:
    """Iterate from ``centers`` (k × features). Return the last centers, and how that ended.

    As in MLlib, the cost is from before the last move, and a cosine ``tol`` limits 1 - cos.
    """
    done, cost = (start.iteration, start.objective) if start else (0, None)
    if done >= max_iter:
        return centers, Convergence(max_iter, False, cost)
    count, reach = centers.shape[0], np.sqrt(2 * tol) if updater.cosine else tol
    centers = stored_as(centers, updater.dense_for(count))
    move = updater.prepare(count, repeated=True)
    for iteration in range(done + 1, max_iter + 1):
        step = move(centers)
        settled = _has_settled(centers, step, reach)
        centers, cost = step.centers, step.cost
        progress(iteration, cost, None if settled else _to_state(centers))
        if settled:
            return centers, Convergence(iteration, True, cost)
    return centers, Convergence(max_iter, False, cost)


@long_running
def _has_settled(centers: Matrix, step: LloydStep, reach: float) -> bool:
    """Whether no center moved beyond ``reach``, or even with tol=0 by more than rounding."""
    rounding = 1e-14 * (
        np.sqrt(row_squares(centers)) / 10 + np.sqrt(step.cost / step.weights.sum())
    )
    return bool((np.sqrt(row_squares(step.centers - centers)) <= np.maximum(reach, rounding)).all())


def _to_state(centers: Matrix) -> np.ndarray | None:
    """Sparse centers are flat: their count, the rows' starts, the columns and the values."""
    if centers.size > _MAX_CHECKPOINT_VALUES // (1 if is_dense(centers) else 2):
        return None
    if is_dense(centers):
        return centers
    return np.concatenate([centers.shape[:1], centers.indptr, centers.indices, centers.data])


def from_state(state: np.ndarray, num_features: int) -> Matrix:
    """Read the centers from a checkpoint's state."""
    if state.ndim == 2:
        return state
    count = int(state[0])
    starts, (columns, values) = state[1 : count + 2], np.split(state[count + 2 :], 2)
    return csr_array(
        (values, columns.astype(np.int32), starts.astype(np.int32)), (count, num_features)
    )
