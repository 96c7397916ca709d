"""What trees give for a row. The jar's ``TreeScorer`` gives the same numbers."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from flintml.compute.cuda import Cuda
from flintml.compute.tree import Tree
from flintml.spark.scoring.tasks import Kernel, Scorer

# How the sums over the trees become outputs. The last two classify.
Link = Literal["sum", "mean", "votes", "margin"]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees, and what each node adds to the sums of a row that ends there."""

    trees: list[Tree]
    values: list[np.ndarray]  # per tree, nodes × sums
    width: int

    @property
    def sums(self) -> int:
        return self.values[0].shape[1]

    @property
    def splits_per_row(self) -> float:
        """As if the trees were balanced."""
        return sum(math.log2((len(tree) + 1) / 2) for tree in self.trees)

    def sum_row(self, row: np.ndarray) -> np.ndarray:
        pairs = zip(self.trees, self.values, strict=True)
        return np.sum([values[_descend(tree, row)[0]] for tree, values in pairs], axis=0)

    def leaves(self, row: np.ndarray) -> list[float]:
        """In each tree, the row's leaf, counted from the left."""
        # Before a leaf lie two nodes for each earlier leaf, and one for each turn to the left.
        return [(node - lefts) / 2 for node, lefts in (_descend(t, row) for t in self.trees)]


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
        if self.link in ("sum", "mean"):
            return sums if self.link == "sum" else sums / len(self.ensemble.trees)
        if self.link == "margin":
            raw, first = np.hstack([-sums, sums]), expit(-2 * sums)
            probabilities = np.hstack([first, 1 - first])
        else:
            raw, probabilities = sums, shares(sums)
        with np.errstate(all="ignore"):
            merits = np.nan_to_num(probabilities / self.thresholds) if self.thresholds else raw
        return np.column_stack([merits.argmax(axis=1), raw, probabilities])

    def _kernel(self, cuda: Cuda) -> Kernel:
        sums = cuda.tree_scores(self.ensemble.trees, self.ensemble.values)
        return lambda x: self.finish(sums(x))

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.outputs))


def shares(weights: np.ndarray) -> np.ndarray:
    """Each row over its sum. A row of zeros stays."""
    totals = weights.cumsum(axis=1)[:, -1:]  # Added in MLlib's order, so that ties stay ties.
    return weights / np.where(totals == 0, 1, totals)


def _descend(tree: Tree, row: np.ndarray) -> tuple[int, int]:
    """The node at which a row ends, and how often it went left."""
    node = lefts = 0
    while (feature := tree.feature[node]) >= 0:
        left = _goes_left(tree, node, row[feature])
        node, lefts = node + 1 if left else int(tree.right[node]), lefts + left
    return node, lefts


def _goes_left(tree: Tree, node: int, value: float) -> bool:
    if not (arity := tree.arity[node]):
        return bool(value <= tree.threshold[node])
    listed = tree.categories[tree.category_starts[node] : tree.category_starts[node + 1]]
    if 0 <= value < arity and value == int(value):
        return value in listed
    return bool(2 * len(listed) > arity)
