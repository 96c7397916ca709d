"""A linear model's mean loss over the rows of all ranks, and its minimisation."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from flintml.comm.base import Communicator
from flintml.compute.block import Block, Matrix, is_dense, small_slices
from flintml.compute.products import add_gram, add_transposed_product, mirror_lower
from flintml.compute.shard import Shard
from flintml.compute.shift import Shifter, far_origin
from flintml.solvers.linear.losses import Loss
from flintml.solvers.linear.scaling import Scaling

_STOP, _EVALUATE, _HESSIAN = range(3)


class SharedLoss:
    """Rank 0 minimises, and the others ``follow``: they only add up their rows when asked.

    So ranks on unlike CPUs, whose BLAS rounds differently, can never take different branches.
    """

    def __init__(
        self, shard: Shard, comm: Communicator, loss: Loss, scaling: Scaling, total_weight: float
    ) -> None:
        self._shard = shard
        self._comm = comm
        self._loss = loss
        self._scaling = scaling
        self._total_weight = total_weight
        self._shift = Shifter(far_origin(next(shard.blocks()).x))
        self._unknowns = scaling.shape[0] * scaling.shape[1]

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        sums = self._take_part(_EVALUATE, x)
        assert sums is not None
        return float(sums[0]), sums[1:]

    def hessian(self, x: np.ndarray) -> np.ndarray:
        sums = self._take_part(_HESSIAN, x)
        assert sums is not None
        return sums

    def dismiss(self) -> None:
        self._take_part(_STOP, np.zeros(self._unknowns))

    def follow(self) -> None:
        while self._take_part(_STOP, np.zeros(self._unknowns)) is not None:
            pass

    def _take_part(self, request: int, x: np.ndarray) -> np.ndarray | None:
        order = self._comm.broadcast(np.append(x, request))
        if order[-1] == _STOP:
            return None
        model = self._scaling.to_model(order[:-1], self._shift.origin)
        work = self._sum_gradient if order[-1] == _EVALUATE else self._sum_hessian
        sums = self._shard.sum(lambda blocks: work(self._margins(blocks, *model)))
        return self._comm.allreduce(sums) / self._total_weight

    def _margins(
        self, blocks: Iterator[Block], coefficients: np.ndarray, intercepts: np.ndarray
    ) -> Iterator[tuple[Block, Matrix, np.ndarray]]:
        transposed = np.ascontiguousarray(coefficients.T)
        for whole in blocks:
            for block in whole.pieces(self._loss.outputs):
                x = self._shift(block.x)
                yield block, x, x @ transposed + intercepts

    def _sum_gradient(self, parts: Iterator[tuple[Block, Matrix, np.ndarray]]) -> np.ndarray:
        total, gradient = 0.0, np.zeros((self._shard.width + 1, self._loss.outputs))
        for block, x, margins in parts:
            losses, slopes = self._loss.evaluate(margins, block.labels)
            if block.w is not None:
                losses, slopes = losses * block.w, slopes * block.w[:, None]
            total += losses.sum()
            add_transposed_product(gradient[:-1], x, slopes)
            gradient[-1] += slopes.sum(axis=0)
        return np.append(total, self._scaling.pull_back(gradient.T, self._shift.origin))

    def _sum_hessian(self, parts: Iterator[tuple[Block, Matrix, np.ndarray]]) -> np.ndarray:
        outputs, size = self._loss.outputs, self._shard.width + 1
        within = np.zeros((outputs, size, size))
        across = np.zeros((outputs * size, outputs * size))
        for block, x, margins in parts:
            own, shared = self._loss.curvature(margins)
            weights, x = block.weights, _with_ones(x)
            for output in range(outputs):
                add_gram(within[output], x, weights * own[:, output])
            if shared is not None:
                for rows in small_slices(len(block), outputs * size):
                    add_gram(across, _rowwise_kronecker(shared[rows], x[rows]), weights[rows])
        hessian = -mirror_lower(across).reshape(outputs, size, outputs, size)
        for output in range(outputs):
            hessian[output, :, output] += mirror_lower(within[output])
        for _ in range(2):
            hessian = self._scaling.pull_back(hessian, self._shift.origin).transpose(2, 3, 0, 1)
        return hessian.reshape(self._unknowns, self._unknowns)


def _with_ones(x: Matrix) -> Matrix:
    ones = np.ones((x.shape[0], 1))
    return np.hstack([x, ones]) if is_dense(x) else _join([x, sparse.csr_array(ones)])


def _rowwise_kronecker(factors: np.ndarray, x: Matrix) -> Matrix:
    if is_dense(x):
        return (factors[:, :, None] * x[:, None, :]).reshape(len(x), -1)
    return _join([x.multiply(column[:, None]).tocsr() for column in factors.T])


def _join(parts: list[Matrix]) -> Matrix:
    return sparse.csr_array(sparse.hstack(parts, format="csr"))
