"""Scores rows with fitted trees."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flintml.compute.array_types import F64_2D, I32_1D, I64_1D, Float_1D, Out
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.jit import inline, kernel
from flintml.compute.tree import Forest, Tree


def tree_scores(
    trees: list[Tree], values: list[np.ndarray], sums: int | None = None
) -> Callable[[Matrix], np.ndarray]:
    """A function from rows to the sums, over the trees, of the ``values`` at their leaves.

    There are as many ``sums`` as a node has values, or else the trees take turns.
    """
    forest = Forest.of(trees, values)

    def score(x: Matrix) -> np.ndarray:
        scores = np.zeros((x.shape[0], sums or forest.values.shape[1]))
        none = np.empty(0, np.int32)
        rows = (x.reshape(-1), none, none) if is_dense(x) else (x.data, x.indices, x.indptr)
        _add_scores(rows, x.shape[1], forest, scores)
        return scores

    return score


@inline
def _find(array: np.ndarray, begin: int, end: int, wanted: float) -> int:
    """Return the place of ``wanted`` in a rising run, or -1."""
    place = begin + int(np.searchsorted(array[begin:end], wanted))
    return place if place < end and array[place] == wanted else -1


@inline
def is_listed(masks: np.ndarray, begin: Any, end: Any, category: Any) -> Any:
    """Whether a run of words has a category's bit."""
    word = np.uint64(begin + (category >> 6))
    return word < np.uint64(end) and masks[word] >> np.uint64(category & 63) & np.uint64(1) != 0


@kernel
def _add_scores(
    rows: tuple[Float_1D, I32_1D, I32_1D] | tuple[Float_1D, I64_1D, I64_1D],
    num_features: int,
    forest: Forest,
    scores: Out[F64_2D],
) -> None:
    index, (values, columns, starts) = np.uint64, rows
    roots, features, right, thresholds, arities, default_left, mask_starts, masks, outputs = forest
    width = outputs.shape[1]
    for row in range(len(scores)):
        first = 0
        for root in roots:
            node = index(root)
            while features[node] >= 0:
                place = row * num_features + features[node]
                if len(starts):
                    place = _find(columns, starts[row], starts[row + 1], features[node])
                value = values[index(place)] if place >= 0 else 0.0
                left = value <= thresholds[node]
                if arities[node] or np.isnan(value):
                    left = default_left[node]
                    if 0 <= value < arities[node] and value == np.floor(value):
                        run = mask_starts[node], mask_starts[node + index(1)]
                        left = is_listed(masks, run[0], run[1], np.int64(value))
                node = node + index(1) if left else index(right[node])
            for output in range(width):
                scores[row, first + output] += outputs[node, output]
            first = first + width if first + width < scores.shape[1] else 0
