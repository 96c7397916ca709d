"""What trees give for a row. The jar's ``TreeScorer`` gives the same numbers."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from flintml.compute.tree import Tree

# How the sums over the trees become outputs. The last two classify.
Link = Literal["sum", "mean", "votes", "margin"]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees, and what each node adds to the sums of a row that ends there."""

    trees: list[Tree]
    values: list[np.ndarray]  # per tree, nodes × sums
    num_features: int

    @classmethod
    def of(
        cls, trees: list[Tree], weights: np.ndarray, num_features: int, link: Link, single: bool
    ) -> "Ensemble":
        """``single`` tells a decision tree from an ensemble, even one of one tree."""
        pairs = zip(trees, weights, strict=True)
        return cls(
            trees, [_values(tree, weight, link, single) for tree, weight in pairs], num_features
        )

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

    def finish(self, sums: np.ndarray, link: Link, thresholds: list[float] | None) -> np.ndarray:
        """Each row's outputs: its sums, or else its class, raw predictions and probabilities."""
        if link in ("sum", "mean"):
            return sums if link == "sum" else sums / len(self.trees)
        if link == "margin":
            raw, first = np.hstack([-sums, sums]), expit(-2 * sums)
            probabilities = np.hstack([first, 1 - first])
        else:
            raw, probabilities = sums, shares(sums)
        return np.column_stack([best_class(raw, probabilities, thresholds), raw, probabilities])


def best_class(
    raw: np.ndarray, probabilities: np.ndarray, thresholds: list[float] | None
) -> np.ndarray:
    """The first of the best, where no NaN is better than anything."""
    with np.errstate(all="ignore"):
        merits = probabilities / thresholds if thresholds else raw
    best = np.where(np.isnan(merits), -np.inf, merits).argmax(axis=1)
    return np.where(np.isnan(raw[:, 0]), 0.0, best)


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
    if not (arity := tree.arity[node]):
        return bool(value <= tree.threshold[node])
    listed = tree.categories[tree.category_starts[node] : tree.category_starts[node + 1]]
    if 0 <= value < arity and value == int(value):
        return value in listed
    return bool(2 * len(listed) > arity)
