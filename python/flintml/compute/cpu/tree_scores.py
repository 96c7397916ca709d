"""Scores rows with fitted trees."""

from collections.abc import Callable

import numpy as np

from flintml.compute.array_types import F64_2D, I32_1D, I64_1D, Float_1D, Out
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.jit import inline, kernel
from flintml.compute.tree import Forest, Tree


def tree_scores(trees: list[Tree], values: list[np.ndarray]) -> Callable[[Matrix], np.ndarray]:
    """A function from rows to the sums, over the trees, of the ``values`` at their leaves."""
    forest = Forest.of(trees, values)

    def score(x: Matrix) -> np.ndarray:
        scores, none = np.zeros((x.shape[0], forest.values.shape[1])), np.empty(0, np.int32)
        rows = (x.reshape(-1), none, none) if is_dense(x) else (x.data, x.indices, x.indptr)
        _add_scores(rows, x.shape[1], forest, scores)
        return scores

    return score


@inline
def _find(array: np.ndarray, begin: int, end: int, wanted: float) -> int:
    """Return the place of ``wanted`` in a rising run, or -1."""
    place = begin + int(np.searchsorted(array[begin:end], wanted))
    return place if place < end and array[place] == wanted else -1


@kernel
def _add_scores(
    rows: tuple[Float_1D, I32_1D, I32_1D] | tuple[Float_1D, I64_1D, I64_1D],
    num_features: int,
    forest: Forest,
    scores: Out[F64_2D],
) -> None:
    values, columns, starts = rows
    roots, features, right, thresholds, arities, category_starts, categories, outputs = forest
    for row in range(len(scores)):
        for node in roots:
            while features[node] >= 0:
                place = row * num_features + features[node]
                if len(starts):
                    place = _find(columns, starts[row], starts[row + 1], features[node])
                value = values[place] if place >= 0 else 0.0
                left = value <= thresholds[node]
                if arities[node]:
                    begin, end = category_starts[node], category_starts[node + 1]
                    known = 0 <= value < arities[node] and value == np.floor(value)
                    many = end - begin > arities[node] // 2
                    left = _find(categories, begin, end, value) >= 0 if known else many
                node = np.int32(node + 1) if left else right[node]
            for output in range(scores.shape[1]):
                scores[row, output] += outputs[node, output]
