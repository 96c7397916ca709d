"""Areas under the ROC and precision-recall curves, by a sort that is spread over the ranks.

The scores are cut into ranges, and each range goes to one rank, which adds up its stretch of the
curve. Where a rank's share would not fit its memory, that takes several rounds.
"""

from dataclasses import dataclass

import numpy as np

from flintml.comm.alltoall import alltoall
from flintml.comm.base import Communicator
from flintml.compute.block import Block
from flintml.compute.memory import Memory
from flintml.compute.memory.blocks import BlockStore
from flintml.solvers.tuning.metrics import MetricAccumulator

_SORTING_BYTES = 128  # for one score, with its temporaries
_SAMPLES_PER_RANGE = 32
_MAX_SAMPLES = 1 << 20


@dataclass(frozen=True)
class Binary:
    """A metric of ``BinaryClassificationEvaluator``."""

    name: str = "areaUnderROC"
    bins: int = 1000

    NAMES = "areaUnderROC", "areaUnderPR"

    def accumulator(self, memory: Memory) -> MetricAccumulator:
        return _Curve(self, memory)

    def step(self, count: int) -> int:
        """The curve keeps one in this many of ``count`` distinct scores, and the last."""
        return max(count // self.bins if self.bins else 1, 1)

    def join(self, stretches: np.ndarray) -> float:
        """The whole area, from each range's area, first point and last point, by falling score."""
        stretches = stretches[~np.isnan(stretches[:, 0])]
        firsts, lasts = stretches[:, 1:3], stretches[:, 3:]
        roc = self.name == "areaUnderROC"
        left = np.vstack([[0, 0 if roc else firsts[0, 1]], lasts])
        right = np.vstack([firsts, [1, 1] if roc else lasts[-1]])
        gaps = (right[:, 0] - left[:, 0]) @ (right[:, 1] + left[:, 1]) / 2
        return float(stretches[:, 0].sum() + gaps)


class _Curve:
    """A run is a Block of distinct rising keys (x), and their positive (y) and negative weight."""

    def __init__(self, metric: Binary, memory: Memory) -> None:
        self._metric = metric
        self._memory = memory
        self._runs = BlockStore(memory)

    def add(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        positive = weights * (labels > 0.5)
        self._runs.append(_merged(-outputs, positive, weights - positive))

    def result(self, comm: Communicator) -> float:
        own = BlockStore(self._memory)  # a run for each round
        edges = self._edges(comm)
        for first in range(0, len(edges) + 1, comm.size):
            own.append(self._collect(comm, edges, first))
        self._runs.close()
        sizes = np.array([[len(run), run.labels.sum(), run.weights.sum()] for run in own])
        ends = _in_order(comm, sizes).cumsum(axis=0)
        starts = np.vstack([np.zeros(3), ends[:-1]])[comm.rank :: comm.size]
        stretches = [self._stretch(*pair, ends[-1]) for pair in zip(own, starts, strict=True)]
        own.close()
        return self._metric.join(_in_order(comm, np.array(stretches)))

    def _edges(self, comm: Communicator) -> np.ndarray:
        """Between ranges of about equal size, a whole number of them for each rank."""
        count = int(comm.allreduce(np.array(sum(self._runs.lengths))))
        room = int(comm.allreduce(np.array(self._memory.work // _SORTING_BYTES), "min"))
        ranges = comm.size * -(-count // (room * comm.size))
        step = max(1, count // min(ranges * comm.size * _SAMPLES_PER_RANGE, _MAX_SAMPLES))
        # Each run starts elsewhere, or short ones would give only their least key.
        offsets = np.random.default_rng(comm.rank).integers(step, size=len(self._runs))
        picks = [run.x[at::step].copy() for run, at in zip(self._runs, offsets, strict=True)]
        sample = np.sort(np.concatenate(comm.allgather(np.concatenate([[np.inf], *picks]))))
        return sample[np.arange(1, ranges) * len(sample) // ranges]

    def _collect(self, comm: Communicator, edges: np.ndarray, first: int) -> Block:
        """The range ``first + rank``, from every rank."""
        parts: list[list[np.ndarray]] = [[np.empty((0, 3))] for _ in range(comm.size)]
        for run in self._runs:
            cuts = np.concatenate([[0], run.x.searchsorted(edges), [len(run)]])[first:]
            for rank, part in enumerate(parts):
                piece = run[cuts[rank] : cuts[rank + 1]]
                part.append(np.column_stack([piece.x, piece.labels, piece.weights]))
        (rows,) = alltoall(comm, lambda rank: [np.concatenate(parts[rank])])
        return _merged(*rows.T)

    def _stretch(self, run: Block, before: np.ndarray, totals: np.ndarray) -> list[float]:
        """The area under this run's points, then its first and last point. NaN if it has none."""
        count = int(totals[0])
        places = int(before[0]) + np.arange(1, len(run) + 1)
        kept = (places % self._metric.step(count) == 0) | (places == count)
        if not kept.any():
            return [np.nan] * 5
        true = before[1] + run.labels.cumsum()[kept]
        false = before[2] + run.weights.cumsum()[kept]
        recall = true / (totals[1] or 1)
        if self._metric.name == "areaUnderROC":
            x, y = false / (totals[2] or 1), recall
        else:
            called = true + false
            x, y = recall, np.divide(true, called, out=np.ones(len(true)), where=called > 0)
        return [np.diff(x) @ (y[1:] + y[:-1]) / 2, x[0], y[0], x[-1], y[-1]]


def _merged(keys: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> Block:
    distinct, which = np.unique(keys, return_inverse=True)
    sums = (np.bincount(which, weights, len(distinct)) for weights in (positive, negative))
    return Block(distinct, *(column.astype(float, copy=False) for column in sums))


def _in_order(comm: Communicator, rows: np.ndarray) -> np.ndarray:
    """All ranks' rows, one for each round, in the order of their ranges."""
    return np.stack(comm.allgather(rows), axis=1).reshape(-1, rows.shape[1])
