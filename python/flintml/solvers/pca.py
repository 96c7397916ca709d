"""Principal components: the top eigenvectors of the covariance matrix."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.pulse import long_running
from flintml.compute.block import Block, is_dense
from flintml.compute.columns import ColumnSums
from flintml.compute.device import Device
from flintml.compute.memory.blocks import BlockStore, size_of
from flintml.compute.shard import Shard
from flintml.errors import InvalidDataError
from flintml.solvers.lanczos import top_eigenpairs
from flintml.solvers.moments import Moments, merge_moments
from flintml.solvers.progress import Convergence, Progress, no_progress

# The covariance is formed for up to this many features, whatever k is, unless a trial ends first.
NARROW_WIDTH = 4096
# It is formed for up to this many if k is a large share of them, and beyond that never.
MAX_WIDTH = 16_384
# Between this width and the first, a few passes may find the components before it is worth forming.
_TRIAL_WIDTH = 1024
_MIN_TRIAL_PASSES = 24
# Passes round by the largest eigenvalue, so they blur a component below this share of it.
_LEAST_TRIAL_SHARE = 1e-6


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
    if _trial_passes(width, settings.k) and device.name == "cpu" and is_dense(first.x):
        return _hold_if_they_fit(blocks, device)
    if width <= NARROW_WIDTH or (width <= MAX_WIDTH and settings.k > width // 64):
        return device.sum_columns(blocks, covariance=True)
    return device.hold(blocks)


def _trial_passes(width: int, k: int) -> int:
    """As many as cost what the covariance would. 0 if so few would rarely do."""
    passes = width // (8 * (k + 1))
    return passes if _TRIAL_WIDTH < width <= NARROW_WIDTH and passes >= _MIN_TRIAL_PASSES else 0


def _hold_if_they_fit(blocks: Iterator[Block], device: Device) -> ColumnSums | Shard:
    """Rather than spill, form the covariance after all."""
    store = BlockStore(device.memory)
    for block in blocks:
        if size_of(block) > device.memory.free:
            sums = device.sum_columns(itertools.chain(store, [block], blocks), covariance=True)
            store.close()
            return sums
        store.append(block)
    return device.borrow(store)


def fit_pca(
    rows: ColumnSums | Shard,
    comm: Communicator,
    settings: PCASettings,
    progress: Progress = no_progress,
    start: None = None,
) -> PCAFit | None:
    trial = _trial_passes(rows.width, settings.k)
    held = isinstance(rows, Shard)
    if trial:
        held = bool(comm.allreduce(np.array(int(held)), "min"))
    if held and isinstance(rows, Shard):
        moments = _moments(rows.sum_columns(), comm)
        fit = _fit_by_passes(rows, comm, moments, settings.k, progress, trial)
        if not trial or comm.broadcast(np.array(int(_is_sharp(fit)))):
            return fit
    moments = _moments(rows.sum_columns(True) if isinstance(rows, Shard) else rows, comm)
    if comm.rank != 0:
        return None
    assert moments.covariance is not None
    values, vectors = _top_eigenpairs(moments.covariance[:-1, :-1], settings.k)
    return _finish(values, vectors, moments)


def _is_sharp(fit: PCAFit | None) -> bool:
    if fit is None or not fit.convergence.converged:
        return False
    return bool(fit.explained_variance[-1] >= _LEAST_TRIAL_SHARE * fit.explained_variance[0])


def _moments(sums: ColumnSums, comm: Communicator) -> Moments:
    moments = merge_moments(sums, comm)
    if moments.weight < 2:
        raise InvalidDataError("PCA needs at least 2 rows to have a covariance, but there is 1.")
    return moments


def _fit_by_passes(
    shard: Shard, comm: Communicator, moments: Moments, k: int, progress: Progress, max_passes: int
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

    found = top_eigenpairs(times_covariance, len(columns), k, comm, progress, max_passes)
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
