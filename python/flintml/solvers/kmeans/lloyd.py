"""Lloyd's iterations."""

from collections.abc import Callable, Iterator

import numpy as np

from flintml.compute.block import Block
from flintml.compute.nearest import Assignment
from flintml.compute.shard import Shard
from flintml.solvers.progress import Convergence, Progress, no_progress

# Adds an array up over the ranks that share the rows.
Total = Callable[[np.ndarray], np.ndarray]


def run_lloyd(
    shard: Shard,
    total: Total,
    centres: np.ndarray,
    max_iter: int,
    tol: float,
    progress: Progress = no_progress,
) -> tuple[np.ndarray, Convergence]:
    """As in MLlib, an empty cluster keeps its centre, and the cost is from before the last move."""
    cost = None
    for iteration in range(1, max_iter + 1):
        moved, _, cost = lloyd_step(shard, total, centres)
        settled = np.square(moved - centres).sum(axis=1).max() <= tol**2
        centres = moved
        progress(iteration, cost)
        if settled:
            return centres, Convergence(iteration, True, cost)
    return centres, Convergence(max_iter, False, cost)


def lloyd_step(
    shard: Shard, total: Total, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cluster's mean and weight, and the cost of the given centres."""

    def assign(blocks: Iterator[Block]) -> np.ndarray:
        assignment, cost = Assignment(centres), 0.0
        for whole in blocks:
            for block in whole.pieces(len(centres)):
                weights = block.weights
                cost += weights @ assignment.add(block.x, weights)[1]
        return np.concatenate([[cost], assignment.weights, assignment.pulls().ravel()])

    cost, weights, pulls = np.split(total(shard.sum(assign)), [1, 1 + len(centres)])
    moves = pulls.reshape(centres.shape) / np.where(weights > 0, weights, 1.0)[:, None]
    return centres + moves, weights, float(cost[0])
