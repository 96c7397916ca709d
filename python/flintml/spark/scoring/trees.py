"""Scores rows with trees on a GPU."""

from dataclasses import dataclass

import numpy as np

from flintml.compute.cuda import Cuda
from flintml.local.ensemble import Ensemble, Link
from flintml.spark.scoring.tasks import Kernel, Scorer


@dataclass(frozen=True, eq=False)
class TreeScores(Scorer):
    """A row's outputs: its sums, or else its class, raw predictions and probabilities."""

    ensemble: Ensemble
    link: Link
    thresholds: list[float] | None = None

    sql_type = "array<double>"

    @property
    def width(self) -> int:
        return self.ensemble.width

    @property
    def outputs(self) -> int:
        return {"margin": 5, "votes": 1 + 2 * self.ensemble.sums}.get(self.link, self.ensemble.sums)

    def of_row(self, row: np.ndarray) -> np.ndarray:
        return self.finish(self.ensemble.sum_row(row)[None])[0]

    def finish(self, sums: np.ndarray) -> np.ndarray:
        return self.ensemble.finish(sums, self.link, self.thresholds)

    def _kernel(self, cuda: Cuda) -> Kernel:
        sums = cuda.tree_scores(self.ensemble.trees, self.ensemble.values)
        return lambda x: self.finish(sums(x))

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.outputs))
