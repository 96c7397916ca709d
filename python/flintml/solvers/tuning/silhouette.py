"""The silhouette, as MLlib computes it: from each cluster's sums, with no pairs of rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.matrices import row_squares, sum_by_label
from flintml.errors import InvalidDataError
from flintml.predictors.kmeans import directions_of


@dataclass(frozen=True)
class Silhouette:
    """The metric of ``ClusteringEvaluator``."""

    cosine: bool = False


def silhouette(
    metric: Silhouette,
    shape: tuple[int, int],
    nearest: Callable[[Matrix], np.ndarray],
    blocks: Callable[[], Iterable[Block]],
    comm: Communicator,
) -> float:
    """The mean silhouette. ``shape`` is clusters × features, and ``nearest`` assigns rows."""
    count, num_features = shape

    def pieces() -> Iterable[tuple[Matrix, np.ndarray, np.ndarray]]:
        for piece in (piece for block in blocks() for piece in block.pieces(count)):
            x = directions_of(piece.x, "The features") if metric.cosine else piece.x
            yield x.astype(float, copy=False), nearest(piece.x), piece.weights

    rows, scalars = np.zeros((count, num_features)), np.zeros((3, count))
    for x, labels, weights in pieces():
        if is_dense(summed := sum_by_label(x, labels, weights, count)):
            rows += summed
        else:
            entries = summed.tocoo()
            rows[entries.row, entries.col] += entries.data
        for sums, amounts in zip(scalars, (None, weights, weights * row_squares(x)), strict=True):
            sums += np.bincount(labels, amounts, count)
    rows, scalars = comm.allreduce(rows), comm.allreduce(scalars)
    used = np.flatnonzero(scalars[0])
    if len(used) < 2:
        raise InvalidDataError(
            "All of a fold's validation rows fall in one cluster, so the silhouette is undefined. "
            "Use fewer folds, or a larger k."
        )

    sizes, squares = scalars[1:, used]
    total = np.zeros(2)
    with np.errstate(all="ignore"):
        means = np.ascontiguousarray(rows[used].T / sizes)
        for x, labels, weights in pieces():
            products, own = x @ means, (np.arange(len(labels)), used.searchsorted(labels))
            if metric.cosine:
                distances = 1 - products
            else:
                distances = row_squares(x)[:, None] + squares / sizes - 2 * products
            size = sizes[own[1]]
            within = distances[own] * size / (size - weights)
            distances[own] = np.inf
            beyond = distances.min(axis=1)
            values = np.where(within < beyond, 1 - within / beyond, beyond / within - 1)
            values[(size == weights) | (within == beyond)] = 0
            total += weights @ values, weights.sum()
    value, weight = comm.allreduce(total)
    return float(value / weight)
