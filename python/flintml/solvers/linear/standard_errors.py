"""The variances of least squares' coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute.block import Block
from flintml.compute.columns import ColumnSums
from flintml.compute.device import Device
from flintml.solvers.base import Checkpoint, Progress, no_progress
from flintml.solvers.moments import Moments, merge_moments

# A column is collinear if those before it explain all but this share of it.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Ridge:
    """The params of the fit whose coefficients' variances are wanted."""

    reg_param: float = 0.0
    fit_intercept: bool = True
    standardization: bool = True


def load_moments(blocks: Iterator[Block], device: Device, settings: Ridge) -> ColumnSums:
    return device.sum_columns(blocks, covariance=True)


def unit_variances(
    sums: ColumnSums,
    comm: Communicator,
    settings: Ridge,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> np.ndarray | None:
    """Each coefficient's variance, then any intercept's, if the noise has the variance 1.

    It is NaN for a constant column, which has no unknown. Collinear columns give None.
    """
    moments = merge_moments(sums, comm)
    return _inverse_diagonal(moments, settings) if comm.rank == 0 else None


@long_running
def _inverse_diagonal(moments: Moments, settings: Ridge) -> np.ndarray | None:
    from scipy.linalg import LinAlgError, cholesky, solve_triangular

    assert moments.covariance is not None
    varying = np.flatnonzero(moments.variance[:-1] > 0)
    variance, mean = moments.variance[varying], moments.mean[varying]
    matrix = moments.covariance[np.ix_(varying, varying)]
    label_scale = np.sqrt(moments.variance[-1]) or 1.0
    penalty = settings.reg_param / label_scale * (variance if settings.standardization else 1.0)
    matrix[np.diag_indices_from(matrix)] += penalty
    if not settings.fit_intercept:
        matrix += np.outer(mean, mean)
    try:
        lower = cholesky(matrix, lower=True)
    except LinAlgError:
        return None
    if (np.diagonal(lower) ** 2 <= _ROUNDING * np.diagonal(matrix)).any():
        return None
    root = solve_triangular(lower, np.eye(len(lower)), lower=True) if len(lower) else lower
    result = np.full(len(moments.mean), np.nan)
    result[varying] = np.square(root).sum(axis=0)
    result[-1] = 1 + np.square(root @ mean).sum()
    return result[: None if settings.fit_intercept else -1] / moments.weight
