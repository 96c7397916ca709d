"""Principal components: the top eigenvectors of the covariance matrix."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute.block import Block, is_dense
from flintml.compute.columns import ColumnSums
from flintml.compute.device import Device
from flintml.compute.memory import ModelSize
from flintml.compute.memory.blocks import BlockStore, size_of
from flintml.compute.shard import Shard
from flintml.errors import InvalidDataError
from flintml.predictors.pca import PCAPredictor
from flintml.solvers import sizes
from flintml.solvers.base import Convergence, FitResult, Progress, no_progress
from flintml.solvers.deflation import Complement, Eigenpairs, solve_in_stages
from flintml.solvers.lanczos import top_eigenpairs
from flintml.solvers.moments import Moments, merge_moments

# The covariance is formed for up to this many features, whatever k is, unless a trial ends first.
NARROW_WIDTH = 4096
# It is formed for up to this many if k is a large share of them, and beyond that never.
MAX_WIDTH = 16_384
# Between this width and the first, a few passes may find the components before it is worth forming.
_TRIAL_WIDTH = 1024
_MIN_TRIAL_PASSES = 24


@dataclass(frozen=True)
class PCASettings:
    """PCA's params, as the ranks get them."""

    k: int


def load_pca(blocks: Iterator[Block], device: Device, settings: PCASettings) -> ColumnSums | Shard:
    """Read a rank's rows: into covariance sums, or into a shard if passes will cost less."""
    first = next(blocks)
    num_features, blocks = first.num_features, itertools.chain([first], blocks)
    if settings.k > num_features:
        raise InvalidDataError(
            f"k={settings.k} is more than the {num_features} feature(s) in each row. Lower k."
        )
    if _trial_passes(num_features, settings.k) and device.name == "cpu" and is_dense(first.x):
        return _hold_if_they_fit(blocks, device)
    if _forms_covariance(num_features, settings.k):
        return device.sum_columns(blocks, covariance=True)
    return device.hold(blocks)


def pca_size(settings: PCASettings, num_features: int) -> ModelSize:
    """Estimate the memory that a fit takes beside its rows."""
    if _forms_covariance(num_features, settings.k):
        return sizes.for_covariance(num_features)
    return sizes.for_components(min(settings.k, num_features), 0, num_features)


def _forms_covariance(num_features: int, k: int) -> bool:
    return num_features <= NARROW_WIDTH or (num_features <= MAX_WIDTH and k > num_features // 64)


def _trial_passes(num_features: int, k: int) -> int:
    """Count the Lanczos passes that cost what the covariance would. 0 if so few rarely do."""
    passes = num_features // (8 * (k + 1))
    in_range = _TRIAL_WIDTH < num_features <= NARROW_WIDTH
    return passes if in_range and passes >= _MIN_TRIAL_PASSES else 0


def _hold_if_they_fit(blocks: Iterator[Block], device: Device) -> ColumnSums | Shard:
    """Hold the rows if they fit in memory. Rather than spill, form the covariance after all."""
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
) -> FitResult[PCAPredictor] | None:
    """Find the top k components (features × k). Only rank 0 returns them.

    Narrow rows have their covariance formed and decomposed. For wide ones, block Lanczos multiplies
    by it in passes over the rows.
    """
    trial = _trial_passes(rows.num_features, settings.k)
    held = isinstance(rows, Shard)
    if trial:
        held = bool(comm.allreduce(np.array(int(held)), "min"))
    if held and isinstance(rows, Shard):
        moments = _moments(rows.sum_columns(), comm)
        fit = _fit_by_passes(rows, comm, moments, settings.k, progress, trial)
        if not trial or comm.broadcast(np.array(int(bool(fit and fit.convergence.converged)))):
            return fit
    moments = _moments(rows.sum_columns(True) if isinstance(rows, Shard) else rows, comm)
    if comm.rank != 0:
        return None
    return _fit_covariance(moments, settings.k)


def _moments(sums: ColumnSums, comm: Communicator) -> Moments:
    moments = merge_moments(sums, comm)
    if moments.weight < 2:
        raise InvalidDataError("PCA needs at least 2 rows to have a covariance, but there is 1.")
    return moments


@long_running
def _fit_covariance(moments: Moments, k: int) -> FitResult[PCAPredictor]:
    assert moments.covariance is not None
    matrix = moments.covariance[:-1, :-1]

    def solve(basis: Complement, count: int) -> Eigenpairs:
        return _top_eigenpairs(basis.restrict(basis.restrict(matrix).T).T, count)

    found = solve_in_stages(matrix.__matmul__, solve, moments.variance[:-1], k, _rank(moments))
    return _finish(found.values, found.vectors, moments, Convergence(0, found.converged))


def _fit_by_passes(
    shard: Shard, comm: Communicator, moments: Moments, k: int, progress: Progress, max_passes: int
) -> FitResult[PCAPredictor] | None:
    """Each pass multiplies a few vectors by the covariance. Rank 0 chooses them."""
    covariance = _SharedCovariance(shard, comm, moments, k)
    shard.memory.require_model(sizes.for_components(k, len(covariance.columns), shard.num_features))
    if comm.rank != 0:
        covariance.serve()
        return None

    def solve(basis: Complement, count: int) -> Eigenpairs:
        unit = basis.variances.sum() or 1.0
        share = unit / (moments.variance[:-1].sum() or 1.0)
        found = top_eigenpairs(
            lambda vectors: basis.restrict(covariance.times(basis.expand(vectors))) / unit,
            len(basis.variances),
            count,
            lambda explained: progress(covariance.passes, share * (1 - explained), None),
            max_passes,
        )
        return Eigenpairs(found.values * unit, found.vectors, found.converged)

    variances = moments.variance[covariance.columns]
    found = solve_in_stages(covariance.times, solve, variances, k, _rank(moments))
    covariance.stop_workers()
    vectors = np.zeros((shard.num_features, k))
    vectors[covariance.columns] = found.vectors
    return _finish(found.values, vectors, moments, Convergence(covariance.passes, found.converged))


class _SharedCovariance:
    """The covariance of ``columns``, never formed. Rank 0 multiplies, and the others ``serve``."""

    def __init__(self, shard: Shard, comm: Communicator, moments: Moments, k: int) -> None:
        mean = moments.mean[:-1]
        variance = moments.variance[:-1]
        self.passes = 0
        # Constant columns have no part in a component, unless too few others are left.
        count = max(k, np.count_nonzero(variance))
        self.columns = np.argsort(variance == 0, kind="stable")[:count]
        # Only a column that most rows store can lie this far out, so sparse rows stay sparse.
        self._origin = np.where(mean**2 > variance, mean, 0.0)
        self._offset = (mean - self._origin)[self.columns]
        self._shard = shard
        self._comm = comm
        self._weight = moments.weight

    def times(self, vectors: np.ndarray) -> np.ndarray:
        self.passes += 1
        self._comm.broadcast(np.array(vectors.shape[1]))
        products = self._add_up(self._comm.broadcast(np.ascontiguousarray(vectors)))
        return products / self._weight - np.outer(self._offset, self._offset @ vectors)

    def stop_workers(self) -> None:
        self._comm.broadcast(np.array(0))

    def serve(self) -> None:
        while count := int(self._comm.broadcast(np.array(0))):
            self._add_up(self._comm.broadcast(np.empty((len(self.columns), count))))

    def _add_up(self, vectors: np.ndarray) -> np.ndarray:
        spread = np.zeros((self._shard.num_features, vectors.shape[1]))
        spread[self.columns] = vectors
        sums = self._shard.scatter_times(self._origin, spread)
        if isinstance(sums, np.ndarray):  # On the host, the other columns need not be sent.
            return self._comm.allreduce(sums[self.columns])
        return self._comm.allreduce(sums)[self.columns]


def _rank(moments: Moments) -> int:
    """How many components need a variance of their own. The last follows from the others."""
    return min(int(moments.weight), int(np.count_nonzero(moments.variance[:-1]))) - 1


def _finish(
    values: np.ndarray, vectors: np.ndarray, moments: Moments, end: Convergence
) -> FitResult[PCAPredictor]:
    # A sign is arbitrary, so fix it: each component's first large entry is positive.
    magnitudes = np.abs(vectors)
    leading = (magnitudes > 0.9 * magnitudes.max(axis=0)).argmax(axis=0)
    vectors = vectors * np.sign(vectors[leading, np.arange(len(values))])
    with np.errstate(invalid="ignore"):  # Constant data gives NaN, as in MLlib.
        shares = np.maximum(values, 0) / moments.variance[:-1].sum()
    singular_values = np.sqrt(values.clip(0) * moments.weight)
    return FitResult(PCAPredictor(vectors, shares, moments.mean[:-1], singular_values), end)


def _top_eigenpairs(matrix: np.ndarray, k: int) -> Eigenpairs:
    num_features = len(matrix)
    if (
        num_features > 1000
        and k <= num_features // 20
        and np.count_nonzero(np.diagonal(matrix)) > 2 * k
    ):
        from scipy.sparse.linalg import eigsh

        start = np.random.default_rng(0).normal(size=num_features)
        # ARPACK's test of convergence is absolute for small eigenvalues, so make them large.
        unit = np.diagonal(matrix).max()
        values, vectors = eigsh(matrix / unit, k, which="LA", v0=start)
        values *= unit
    else:
        values, vectors = np.linalg.eigh(matrix)
    top = np.argsort(-values, kind="stable")[:k]
    return Eigenpairs(values[top], vectors[:, top])
