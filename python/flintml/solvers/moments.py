"""Weighted means, variances and covariances of all ranks' rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute.columns import ColumnSums


@dataclass(frozen=True)
class Moments:
    """Population statistics of all ranks' rows. The label is the last column."""

    weight: float
    weight_squares: float
    mean: np.ndarray
    variance: np.ndarray
    covariance: np.ndarray | None
    gaps: np.ndarray | None = None  # With the covariance: the least ``ColumnSums.gaps``.

    @property
    def sample_correction(self) -> float:
        """Turns a population variance into a sample variance."""
        degrees = self.weight - self.weight_squares / self.weight
        return self.weight / degrees if degrees > 0 else 0.0


def merge_moments(own: ColumnSums, comm: Communicator, root: int = 0) -> Moments:
    """Combine all ranks' sums. It uses them up, to keep one wide matrix and not three.

    Only the rank ``root`` needs to have rows.
    """
    own_weight, own_weight_squares, label_sum, _ = own.scalars
    origin = np.append(own.origin, own.label_origin)
    offset = np.append(own.sums[:, 0], label_sum) / (own_weight or 1.0)
    # Through a shared origin, a constant column's mean and variance come out exact.
    shared = comm.broadcast(origin, root)
    local_mean = (origin - shared) + offset
    totals = comm.allreduce(np.r_[own_weight, own_weight_squares, own_weight * local_mean])
    weight, mean = totals[0], totals[2:] / totals[0]

    scatter = comm.allreduce(_take_scatter(own, offset, local_mean - mean))
    scatter /= weight
    return Moments(
        weight=weight,
        weight_squares=totals[1],
        mean=shared + mean,
        variance=np.maximum(np.diagonal(scatter) if own.covariance else scatter, 0),
        covariance=mirror_lower(scatter) if own.covariance else None,
        gaps=comm.allreduce(own.gaps, "min") if own.covariance else None,
    )


@long_running
def pool_moments(parts: Sequence[Moments]) -> Moments:
    """Combine the moments of several sets of rows.

    It only adds, so no part costs another precision.
    """
    weight, origin = sum(part.weight for part in parts), parts[0].mean
    mean = sum(part.weight / weight * (part.mean - origin) for part in parts)
    variance = np.zeros(len(origin))
    covariance = None if parts[0].covariance is None else np.zeros((len(origin), len(origin)))
    for part in parts:
        share, gap = part.weight / weight, part.mean - origin - mean
        variance += share * (part.variance + gap * gap)
        if covariance is not None:
            covariance += share * (part.covariance + np.outer(gap, gap))
    squares = sum(part.weight_squares for part in parts)
    return Moments(weight, squares, origin + mean, variance, covariance, parts[0].gaps)


@long_running
def _take_scatter(own: ColumnSums, offset: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """Second moments about the mean of all ranks, which lies ``gap`` from ours."""
    weight, _, _, label_squares = own.scalars
    products, own.products = own.products, np.empty((0, 0))
    if not own.covariance:
        return np.append(products, label_squares) + weight * (gap**2 - offset**2)
    scatter = np.pad(products, (0, 1))
    scatter[-1] = np.append(own.sums[:, 1], label_squares)
    for row in range(len(scatter)):
        scatter[row] += weight * (gap[row] * gap - offset[row] * offset)
    return scatter


@long_running
def mirror_lower(matrices: np.ndarray) -> np.ndarray:
    """Make lower triangles symmetric, in place."""
    for row in range(matrices.shape[-1]):
        matrices[..., row, row + 1 :] = matrices[..., row + 1 :, row]
    return matrices
