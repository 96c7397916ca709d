"""Least squares needs no rows: each fold's moments give both the models and their errors."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Block
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu import Cpu
from flintml.compute.cpu.columns import add_blocks
from flintml.compute.device import Device
from flintml.compute.matrices import form_of, stack_blocks
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.solvers.moments import Moments, merge_moments
from flintml.solvers.tuning.metrics import Regression

_MAX_VALUES = 1 << 23  # in all folds' Gram matrices together
_MIN_ROWS = 128  # With fewer, a product costs less than adding it to the Gram matrix.
# The mean squared error is a small difference of large terms. At this share of them, about nine
# digits are left.
_LEAST_SHARE = 1e-6


class CancelledError(ArithmeticError):
    """A model fits so closely that only the rows can tell its error."""


class FoldSums:
    """Each fold's covariance sums, which stand in for ``Folds`` and keep no row."""

    @staticmethod
    def suits(num_features: int, count: int, device: Device) -> bool:
        return isinstance(device, Cpu) and count * num_features**2 <= _MAX_VALUES

    def __init__(self, blocks: Iterable[tuple[Block, np.ndarray]], count: int, device: Device):
        self.count = count
        self.device = device
        self.rows = np.zeros(count, np.int64)
        self._sums: dict[int, ColumnSums] = {}
        waiting: list[list[Block]] = [[] for _ in range(count)]
        for block, folds in blocks:
            self.num_features, counts = block.num_features, np.bincount(folds, minlength=count)
            self.rows += counts
            for fold in np.flatnonzero(counts).tolist():
                if (pieces := waiting[fold]) and form_of(pieces[0]) != form_of(block):
                    self._add(fold, pieces)
                pieces.append(block[np.flatnonzero(folds == fold)])
                if sum(map(len, pieces)) >= _MIN_ROWS:
                    self._add(fold, pieces)
        for fold, pieces in enumerate(waiting):
            if pieces:
                self._add(fold, pieces)

    def sum_columns(self, folds: Sequence[int], covariance: bool) -> ColumnSums:
        """Return one fold's sums, as a copy, since merging uses them up."""
        (fold,) = folds
        if fold not in self._sums:
            return ColumnSums.empty(self.num_features, covariance)
        sums = copy.copy(self._sums[fold])
        sums.products = np.tril(sums.products)
        return sums

    def measure(
        self,
        fold: int,
        fits: Sequence[LinearRegressionPredictor],
        metric: Regression,
        comm: Communicator,
    ) -> list[float]:
        """Compute each model's metric on a fold, from that fold's moments."""
        root = int(np.concatenate(comm.allgather(self.rows[fold, None])).argmax())
        moments = merge_moments(self.sum_columns([fold], covariance=True), comm, root)
        values, sure = zip(*(_from_moments(moments, fit, metric) for fit in fits), strict=True)
        if not comm.allreduce(np.array(all(sure)), "min"):
            raise CancelledError
        return list(values)

    def _add(self, fold: int, pieces: list[Block]) -> None:
        """Add ``pieces`` to a fold's sums, and empty that list."""
        block = pieces[0] if len(pieces) == 1 else stack_blocks(pieces)
        pieces.clear()
        if fold not in self._sums:
            self._sums[fold] = ColumnSums(block, covariance=True)
        add_blocks(self._sums[fold], [block])


def _from_moments(
    moments: Moments, fit: LinearRegressionPredictor, metric: Regression
) -> tuple[float, bool]:
    """The metric, and whether rounding has left enough of it."""
    assert moments.covariance is not None
    # The variance of the errors, or for "var" of the predictions, plus their mean's square.
    factors = np.append(fit.coefficients, 0.0 if metric.name == "var" else -1.0)
    bias = moments.mean[:-1] @ fit.coefficients + fit.intercept - moments.mean[-1]
    square = max(factors @ moments.covariance @ factors, 0) + bias**2
    sure = square >= _LEAST_SHARE * (np.abs(factors) @ np.sqrt(moments.variance)) ** 2
    if metric.name == "r2":
        weights = moments.weight, moments.weight_squares
        return metric.r2(square, moments.mean[-1], moments.variance[-1], *weights), bool(sure)
    return float(np.sqrt(square) if metric.name == "rmse" else square), bool(sure)
