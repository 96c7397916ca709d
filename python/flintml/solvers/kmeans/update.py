"""Moves centers to their rows' means, in whichever storage is the smaller."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute import matrices
from flintml.compute.block import Matrix, is_dense
from flintml.compute.shard import ClusterSums, LloydPass, Shard


class LloydStep(NamedTuple):
    """The result of one Lloyd iteration: k × features centers, their k weights, and the cost."""

    centers: Matrix  # As in MLlib, an empty cluster keeps its own.
    weights: np.ndarray
    cost: float  # of the centers before the step


class LloydUpdater:
    """Does one Lloyd iteration over all ranks' rows, with dense or CSR centers.

    Without ``comm``, the shard is all the rows. For ``cosine`` they have length 1. Between unit
    vectors, 1 - cos is half the squared distance. So the Euclidean passes serve both.
    """

    def __init__(self, shard: Shard, comm: Communicator | None, cosine: bool) -> None:
        self.cosine = cosine
        self._shard = shard
        self._comm = comm
        self._sparse_pass = shard.sparse_lloyd() if shard.num_features > matrices.NARROW else None
        self._values = math.inf  # in all ranks' rows, if those are wide and sparse
        if self._sparse_pass is not None:
            values, rows = self._total(np.array([self._sparse_pass.count_values(), shard.rows]))
            if matrices.is_wide_and_sparse(values, rows, shard.num_features):
                self._values = values

    @property
    def dense_rows(self) -> bool:
        return self._values == math.inf

    def dense_for(self, count: int) -> bool:
        """Whether this many centers are to be stored densely.

        Sparse means hold at most the rows' values, and dense ones are quicker per value.
        """
        return self._values > count * self._shard.num_features

    def stored_values(self, count: int) -> int:
        """How many values that many centers store, at most."""
        return int(min(self._values, count * self._shard.num_features))

    def prepare(self, count: int, repeated: bool) -> Callable[[Matrix], LloydStep]:
        """Make the step for ``count`` centers that are stored as ``dense_for`` says."""
        dense_pass = self._shard.lloyd_pass(repeated) if self.dense_for(count) else None

        def step(centers: Matrix) -> LloydStep:
            ranked = matrices.staggered(centers) if self.cosine else centers
            moved = self._dense(dense_pass, ranked) if dense_pass else self._sparse(ranked)
            if not self.cosine:
                return moved
            # Rows that cancel out have no direction, and then any center is as good.
            directions, lengths = long_running(matrices.unit_rows)(moved.centers)
            directions = _or_else(directions, centers, (lengths < 1e-12) | (moved.weights == 0))
            return LloydStep(directions, moved.weights, moved.cost / 2)

        return step

    def _dense(self, assign: LloydPass, centers: np.ndarray) -> LloydStep:
        cost, weights, residual_sums = np.split(self._total(assign(centers)), [1, 1 + len(centers)])
        moved = residual_sums.reshape(centers.shape) / np.where(weights > 0, weights, 1.0)[:, None]
        moved += centers
        return LloydStep(moved, weights, float(cost[0]))

    def _sparse(self, centers: Matrix) -> LloydStep:
        assert self._sparse_pass is not None
        cost, weights, sums = self._sparse_pass(centers)
        if self._comm is not None and self._comm.size > 1:
            scalars = self._comm.allgather(np.append(cost, weights))
            shares = zip(scalars, gather_sparse(self._comm, sums), strict=True)
            cost, weights, sums = ClusterSums.of_all(
                [ClusterSums(s[0], s[1:], x) for s, x in shares]
            )
        means = matrices.scale_rows(sums, np.where(weights > 0, weights, 1.0), np.divide)
        return LloydStep(_or_else(means, centers, weights == 0), weights, float(cost))

    def _total(self, sums: np.ndarray) -> np.ndarray:
        return sums if self._comm is None else self._comm.allreduce(sums)


def gather_sparse(comm: Communicator, x: Matrix) -> list[Matrix]:
    """All ranks' CSR rows."""
    parts = x.data.astype(float, copy=False), x.indices.astype(np.int32), x.indptr.astype(np.int32)
    ranks = zip(*map(comm.allgather, parts), strict=True)
    return [csr_array(own, shape=(len(own[2]) - 1, x.shape[1])) for own in ranks]


def _or_else(moved: Matrix, centers: Matrix, stay: np.ndarray) -> Matrix:
    if not stay.any():
        return moved
    if is_dense(moved):
        return np.where(stay[:, None], centers, moved)
    return matrices.stack([moved, centers])[np.arange(len(stay)) + len(stay) * stay]
