"""Scores rows with trees in a Python worker."""

from dataclasses import dataclass

import numpy as np

from flintml.compute.block import Matrix
from flintml.compute.cpu.tree_scores import tree_scores
from flintml.compute.cuda import Cuda
from flintml.predictors.models import Trees
from flintml.predictors.trees import Ensemble, Link
from flintml.spark.transform.scorers import Kernel, Scorer


@dataclass(frozen=True, eq=False)
class TreeScores(Scorer):
    """A row's outputs: its sums, or else its class, raw predictions and probabilities."""

    ensemble: Ensemble
    link: Link
    thresholds: list[float] | None = None

    sql_type = "array<double>"

    @property
    def num_features(self) -> int:
        return self.ensemble.num_features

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

    def _cpu_kernel(self) -> Kernel:
        sums = tree_scores(self.ensemble.trees, self.ensemble.values)
        return lambda x: self.finish(sums(x))

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.outputs))


@dataclass(frozen=True, eq=False)
class Leaves(Scorer):
    """In each tree, the row's leaf, counted from the left."""

    ensemble: Ensemble

    sql_type = "array<double>"

    @property
    def num_features(self) -> int:
        return self.ensemble.num_features

    def _kernel(self, cuda: Cuda) -> Kernel:
        return self._cpu_kernel()

    def _cpu_kernel(self) -> Kernel:
        return Trees(self.ensemble, "sum").leaves

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, len(self.ensemble.trees)))


class RunningSums(Leaves):
    """A boosted model's sum after each tree."""

    def _cpu_kernel(self) -> Kernel:
        pairs = zip(self.ensemble.trees, self.ensemble.values, strict=True)
        each = [tree_scores([tree], [values]) for tree, values in pairs]

        def sums(x: Matrix) -> np.ndarray:
            return np.hstack([score(x) for score in each]).cumsum(axis=1)

        return sums
