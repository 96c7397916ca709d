"""Principal components: the top eigenvectors of the covariance matrix."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.pulse import long_running
from flintml.compute.block import Block
from flintml.compute.columns import ColumnSums
from flintml.compute.device import Device
from flintml.compute.shard import Shard
from flintml.errors import InvalidDataError
from flintml.solvers.lanczos import top_eigenpairs
from flintml.solvers.moments import Moments, merge_moments
from flintml.solvers.progress import Convergence, Progress, no_progress

# The covariance is formed for up to this many features, whatever k is.
NARROW_WIDTH = 4096
# It is formed for up to this many if k is a large share of them, and beyond that never.
MAX_WIDTH = 16_384


@dataclass(frozen=True)
class PCASettings:
    k: int


@dataclass(frozen=True)
class PCAFit:
    components: np.ndarray  # width × k
    explained_variance: np.ndarray
    convergence: Convergence = Convergence()


def load_pca(blocks: Iterator[Block], device: Device, settings: PCASettings) -> ColumnSums | Shard:
    first = next(blocks)
    width, blocks = first.width, itertools.chain([first], blocks)
    if settings.k > width:
        raise InvalidDataError(
            f"k={settings.k} is more than the {width} feature(s) in each row. Lower k."
        )
    if width <= NARROW_WIDTH or (width <= MAX_WIDTH and settings.k > width // 64):
        return device.sum_columns(blocks, covariance=True)
    return device.hold(blocks)


def fit_pca(
    rows: ColumnSums | Shard,
    comm: Communicator,
    settings: PCASettings,
    progress: Progress = no_progress,
    start: None = None,
) -> PCAFit | None:
    moments = merge_moments(rows.sum_columns() if isinstance(rows, Shard) else rows, comm)
    if moments.weight < 2:
        raise InvalidDataError("PCA needs at least 2 rows to have a covariance, but there is 1.")
    if isinstance(rows, Shard):
        return _fit_by_passes(rows, comm, moments, settings.k, progress)
    if comm.rank != 0:
        return None
    assert moments.covariance is not None
    values, vectors = _top_eigenpairs(moments.covariance[:-1, :-1], settings.k)
    return _finish(values, vectors, moments)


def _fit_by_passes(
    shard: Shard, comm: Communicator, moments: Moments, k: int, progress: Progress
) -> PCAFit | None:
    """Each pass multiplies a few vectors by the covariance. Rank 0 chooses them."""
    mean, variance = moments.mean[:-1], moments.variance[:-1]
    # Only a column that most rows store can lie this far out, so sparse rows stay sparse.
    origin = np.where(mean**2 > variance, mean, 0.0)
    # Constant columns have no part in a component, unless too few others are left.
    columns = np.argsort(variance == 0, kind="stable")[: max(k, np.count_nonzero(variance))]
    offset, total = (mean - origin)[columns], variance.sum() or 1.0

    def times_covariance(vectors: np.ndarray) -> np.ndarray:
        """In units of the total variance. The vectors are columns."""
        spread = np.zeros((shard.width, vectors.shape[1]))
        spread[columns] = vectors
        sums = shard.scatter_times(origin, spread)
        on_host = isinstance(sums, np.ndarray)  # where the other columns need not be sent
        products = comm.allreduce(sums[columns]) if on_host else comm.allreduce(sums)[columns]
        return (products / moments.weight - np.outer(offset, offset @ vectors)) / total

    found = top_eigenpairs(times_covariance, len(columns), k, comm, progress)
    if found is None:
        return None
    vectors = np.zeros((shard.width, k))
    vectors[columns] = found.vectors
    fit = _finish(found.values * total, vectors, moments)
    return dataclasses.replace(fit, convergence=Convergence(found.passes, found.converged))


def _finish(values: np.ndarray, vectors: np.ndarray, moments: Moments) -> PCAFit:
    # A sign is arbitrary, so fix it: each component's first large entry is positive.
    magnitudes = np.abs(vectors)
    leading = (magnitudes > 0.9 * magnitudes.max(axis=0)).argmax(axis=0)
    vectors = vectors * np.sign(vectors[leading, np.arange(len(values))])
    with np.errstate(invalid="ignore"):  # Constant data gives NaN, as in MLlib.
        return PCAFit(vectors, np.maximum(values, 0) / moments.variance[:-1].sum())


@long_running
def _top_eigenpairs(matrix: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    width = len(matrix)
    if width > 1000 and k <= width // 20 and np.count_nonzero(np.diagonal(matrix)) > 2 * k:
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).normal(size=width)
        # ARPACK's test of convergence is absolute for small eigenvalues, so make them large.
        unit = np.diagonal(matrix).max()
        values, vectors = eigsh(matrix / unit, k, which="LA", v0=start)
        values *= unit
    else:
        values, vectors = np.linalg.eigh(matrix)
    top = np.argsort(-values, kind="stable")[:k]
    return values[top], vectors[:, top]
