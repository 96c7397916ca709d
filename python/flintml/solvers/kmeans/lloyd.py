"""Lloyd's iterations."""

import numpy as np
from scipy.sparse import csr_array

from flintml.comm.pulse import long_running
from flintml.compute.block import Matrix, is_dense
from flintml.compute.matrices import row_squares, stored_as
from flintml.solvers.kmeans.steps import Step, Stepper
from flintml.solvers.progress import Checkpoint, Convergence, Progress, no_progress

_MAX_CHECKPOINT_VALUES = 1 << 26  # It travels as one message, and again with each task.


def run_lloyd(
    stepper: Stepper,
    centres: Matrix,
    max_iter: int,
    tol: float,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> tuple[Matrix, Convergence]:
    """As in MLlib, the cost is from before the last move, and a cosine ``tol`` limits 1 - cos."""
    done, cost = (start.iteration, start.objective) if start else (0, None)
    if done >= max_iter:
        return centres, Convergence(max_iter, False, cost)
    count, reach = centres.shape[0], np.sqrt(2 * tol) if stepper.cosine else tol
    centres = stored_as(centres, stepper.dense_for(count))
    move = stepper.prepare(count, repeated=True)
    for iteration in range(done + 1, max_iter + 1):
        step = move(centres)
        settled = _has_settled(centres, step, reach)
        centres, cost = step.centres, step.cost
        progress(iteration, cost, None if settled else _to_state(centres))
        if settled:
            return centres, Convergence(iteration, True, cost)
    return centres, Convergence(max_iter, False, cost)


@long_running
def _has_settled(centres: Matrix, step: Step, reach: float) -> bool:
    """Even with tol=0, a centre has settled once only rounding moves it."""
    rounding = 1e-14 * (
        np.sqrt(row_squares(centres)) / 10 + np.sqrt(step.cost / step.weights.sum())
    )
    return bool((np.sqrt(row_squares(step.centres - centres)) <= np.maximum(reach, rounding)).all())


def _to_state(centres: Matrix) -> np.ndarray | None:
    """Sparse centres are flat: their count, the rows' starts, the columns and the values."""
    if centres.size > _MAX_CHECKPOINT_VALUES // (1 if is_dense(centres) else 2):
        return None
    if is_dense(centres):
        return centres
    return np.concatenate([centres.shape[:1], centres.indptr, centres.indices, centres.data])


def from_state(state: np.ndarray, width: int) -> Matrix:
    if state.ndim == 2:
        return state
    count = int(state[0])
    starts, (columns, values) = state[1 : count + 2], np.split(state[count + 2 :], 2)
    return csr_array((values, columns.astype(np.int32), starts.astype(np.int32)), (count, width))
