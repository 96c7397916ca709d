"""Weighted means, variances and covariances in one pass, without holding the rows."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.pulse import long_running
from flintml.compute.block import Block, is_dense
from flintml.compute.products import add_gram, add_transposed_product, mirror_lower
from flintml.compute.shift import Shifter, median_origin


@dataclass(frozen=True)
class Moments:
    """Population statistics of all ranks' rows. The label is the last column."""

    weight: float
    sample_correction: float  # turns a population variance into a sample variance
    mean: np.ndarray
    variance: np.ndarray
    covariance: np.ndarray | None


class RunningMoments:
    """One rank's sums, about an origin near its rows. Rows without labels count as label 0."""

    def __init__(self, blocks: Iterable[Block], covariance: bool) -> None:
        blocks = iter(blocks)
        first = next(blocks)
        self.width = first.width
        self._shift = Shifter(median_origin(first.x))
        self._label_origin = 0.0 if first.y is None else float(median_origin(first.y[:, None])[0])
        self._weight = self._weight_squares = 0.0
        self._label_sums = np.zeros(2)  # of w·y and w·y²
        self._sums = np.zeros((self.width, 2))  # of w·x and w·x·y
        self._products = np.zeros((self.width, self.width if covariance else 1))
        self._covariance = covariance
        for block in itertools.chain([first], blocks):
            self._add(block)

    def _add(self, block: Block) -> None:
        x, w = self._shift(block.x), block.weights
        y = np.zeros(len(block)) if block.y is None else block.y - self._label_origin
        self._weight += w.sum()
        self._weight_squares += w @ w
        self._label_sums += w @ y, (w * y) @ y
        add_transposed_product(self._sums, x, np.column_stack([w, w * y]))
        if self._covariance:
            add_gram(self._products, x, block.w)
        else:
            add_transposed_product(self._products, x * x if is_dense(x) else x.power(2), w[:, None])

    def merge(self, comm: Communicator) -> Moments:
        """Combine all ranks' sums. It uses them up, to keep one wide matrix and not three."""
        origin = np.append(self._shift.origin, self._label_origin)
        offset = np.append(self._sums[:, 0], self._label_sums[0]) / self._weight
        # Through a shared origin, a constant column's mean and variance come out exact.
        shared = comm.broadcast(origin)
        local_mean = (origin - shared) + offset
        totals = comm.allreduce(
            np.r_[self._weight, self._weight_squares, self._weight * local_mean]
        )
        weight, mean = totals[0], totals[2:] / totals[0]

        scatter = comm.allreduce(self._take_scatter(offset, local_mean - mean))
        scatter /= weight
        degrees = weight - totals[1] / weight
        return Moments(
            weight=weight,
            sample_correction=weight / degrees if degrees > 0 else 0.0,
            mean=shared + mean,
            variance=np.maximum(np.diagonal(scatter) if self._covariance else scatter, 0),
            covariance=mirror_lower(scatter) if self._covariance else None,
        )

    @long_running
    def _take_scatter(self, offset: np.ndarray, gap: np.ndarray) -> np.ndarray:
        """Second moments about the mean of all ranks, which lies ``gap`` from ours."""
        products, self._products = self._products, np.empty((0, 0))
        if not self._covariance:
            return np.append(products, self._label_sums[1]) + self._weight * (gap**2 - offset**2)
        scatter = np.pad(products, (0, 1))
        scatter[-1] = np.append(self._sums[:, 1], self._label_sums[1])
        for row in range(len(scatter)):
            scatter[row] += self._weight * (gap[row] * gap - offset[row] * offset)
        return scatter
