"""Lloyd's iterations."""

from collections.abc import Callable, Iterator

import numpy as np

from flintml.compute.block import Block
from flintml.compute.nearest import Assignment
from flintml.compute.nearest.bounds import Drift, RowBounds
from flintml.compute.shard import Shard
from flintml.solvers.progress import Checkpoint, Convergence, Progress, no_progress

# Adds an array up over the ranks that share the rows.
Total = Callable[[np.ndarray], np.ndarray]


class _Memory:
    """The bounds of a shard's blocks, kept from one iteration to the next."""

    def __init__(self, centres: np.ndarray) -> None:
        self.drift = Drift(centres)
        self._bounds: dict[tuple[int, int], RowBounds | None] = {}

    def bounds(self, whole: Block, number: int, piece: Block) -> RowBounds | None:
        if (key := (id(whole), number)) not in self._bounds:
            self._bounds[key] = self.drift.new_bounds(piece.x)
        return self._bounds[key]


def run_lloyd(
    shard: Shard,
    total: Total,
    centres: np.ndarray,
    max_iter: int,
    tol: float,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> tuple[np.ndarray, Convergence]:
    """As in MLlib, an empty cluster keeps its centre, and the cost is from before the last move."""
    done, cost = (start.iteration, start.objective) if start else (0, None)
    memory = _Memory(centres)
    for iteration in range(done + 1, max_iter + 1):
        moved, weights, cost = lloyd_step(shard, total, centres, memory)
        # Even with tol=0, a centre has settled once only rounding moves it.
        rounding = 1e-14 * (np.linalg.norm(centres, axis=1) / 10 + np.sqrt(cost / weights.sum()))
        settled = (np.linalg.norm(moved - centres, axis=1) <= np.maximum(tol, rounding)).all()
        centres = moved
        memory.drift.advance(centres)
        progress(iteration, cost, None if settled else centres)
        if settled:
            return centres, Convergence(iteration, True, cost)
    return centres, Convergence(max_iter, False, cost)


def lloyd_step(
    shard: Shard, total: Total, centres: np.ndarray, memory: _Memory | None = None
) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cluster's mean and weight, and the cost of the given centres."""

    def assign(blocks: Iterator[Block]) -> np.ndarray:
        assignment, cost = Assignment(centres), 0.0
        for whole in blocks:
            for number, block in enumerate(whole.pieces(len(centres))):
                weights = block.weights
                bounds = memory.bounds(whole, number, block) if memory else None
                cost += weights @ assignment.add(block.x, weights, bounds)[1]
        return np.concatenate([[cost], assignment.weights, assignment.pulls().ravel()])

    cost, weights, pulls = np.split(total(shard.sum(assign)), [1, 1 + len(centres)])
    moves = pulls.reshape(centres.shape) / np.where(weights > 0, weights, 1.0)[:, None]
    return centres + moves, weights, float(cost[0])
