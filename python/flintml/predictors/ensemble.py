"""Trees, and what each of their nodes adds to the sums of a row that ends there."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from flintml.compute.block import Matrix
from flintml.compute.matrices import stored_as
from flintml.compute.tree import Tree
from flintml.predictors.levels import Levels

# How the sums over the trees become outputs. The last four classify.
Link = Literal["sum", "mean", "exp", "sigmoid", "votes", "margin", "binary", "softmax"]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A model's trees. Its predictors share it, and the JVM's copies are cached by it."""

    trees: list[Tree]
    weights: np.ndarray
    num_features: int
    link: Link
    single: bool  # whether it is a decision tree, and not an ensemble, even of one tree
    base: tuple[float, ...] = ()  # where each sum starts, if trees take turns to add to them
    levels: tuple[Levels, ...] = ()  # of the features that are strings

    @functools.cached_property
    def values(self) -> list[np.ndarray]:
        """For each tree, an array of nodes × sums, or of nodes × 1 if they take turns."""
        pairs = zip(self.trees, self.weights, strict=True)
        values = [_values(tree, weight, self.link, self.single) for tree, weight in pairs]
        for number, start in enumerate(self.base):
            values[number] += start
        return values

    @property
    def covers(self) -> list[np.ndarray]:
        """For each tree, the weight of the training rows in each node."""
        return [t.stats.sum(axis=1) if self.link == "votes" else t.stats[:, 0] for t in self.trees]

    @property
    def sums(self) -> int:
        """How many sums a row has."""
        return len(self.base) or self.values[0].shape[1]

    @property
    def splits_per_row(self) -> float:
        """How many splits a row would pass if the trees were balanced."""
        return sum(math.log2((len(tree) + 1) / 2) for tree in self.trees)

    def sum_row(self, row: np.ndarray) -> np.ndarray:
        """One dense row's sums, in plain Python."""
        pairs = zip(self.trees, self.values, strict=True)
        found = np.array([values[_descend(tree, row)[0]] for tree, values in pairs])
        return found.reshape(-1, self.sums).sum(axis=0)

    def given_margins(self, x: Matrix) -> np.ndarray | float:
        """What rows add to their own sums, if they have more values than features."""
        if x.shape[1] == self.num_features:
            return 0.0
        return stored_as(x[:, self.num_features :], dense=True)

    def leaves(self, row: np.ndarray) -> list[float]:
        """One dense row's leaf in each tree, counted from the left."""
        # Before a leaf lie two nodes for each earlier leaf, and one for each turn to the left.
        return [(node - lefts) / 2 for node, lefts in (_descend(t, row) for t in self.trees)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "values"}


def shares(weights: np.ndarray) -> np.ndarray:
    """Each row over its sum. A row of zeros stays."""
    totals = weights.cumsum(axis=1)[:, -1:]  # Added in MLlib's order, so that ties stay ties.
    return weights / np.where(totals == 0, 1, totals)


def _values(tree: Tree, weight: float, link: Link, single: bool) -> np.ndarray:
    if link == "votes":
        return tree.stats if single else shares(tree.stats)
    if not single:
        return (1 if link == "mean" else weight) * tree.prediction[:, None]
    # The variance is not the node's impurity, which MLlib sets to -1 where it found no valid split.
    weights, sums, squares = tree.stats.T
    weights = np.where(weights == 0, 1, weights)
    return np.column_stack([tree.prediction, (squares - sums * sums / weights) / weights])


def _descend(tree: Tree, row: np.ndarray) -> tuple[int, int]:
    """The node at which a row ends, and how often it went left."""
    node = lefts = 0
    while (feature := tree.feature[node]) >= 0:
        left = _goes_left(tree, node, row[feature])
        node, lefts = node + 1 if left else int(tree.right[node]), lefts + left
    return node, lefts


def _goes_left(tree: Tree, node: int, value: float) -> bool:
    if math.isnan(value) and len(tree.missing_left):
        return bool(tree.missing_left[node])
    if not (arity := tree.arity[node]):
        return bool(value <= tree.threshold[node])
    listed = tree.categories[tree.category_starts[node] : tree.category_starts[node + 1]]
    if 0 <= value < arity and value == int(value):
        return value in listed
    return bool(tree.default_left[node])
