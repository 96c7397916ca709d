"""A fitted tree, as plain arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flintml.compute.array_types import F64_1D, F64_2D, I32_1D


@dataclass(frozen=True)
class Tree:
    """A fitted tree: arrays with an entry for each node in pre-order, with MLlib's meanings.

    A row goes left if its value is at most the threshold, or is one of the node's categories. A
    value that is no category goes right, unless more than half of the categories go left.
    """

    feature: np.ndarray  # int32, and -1 in a leaf
    right: np.ndarray  # int32, and -1 in a leaf. The left child is the next node.
    threshold: np.ndarray  # float64, and 0 unless the split is continuous
    arity: np.ndarray  # int32: how many categories the feature has, and 0 for none
    category_starts: np.ndarray  # int32, with one more entry: each node's run in ``categories``
    categories: np.ndarray  # int32, rising within a run
    gain: np.ndarray  # -1 in a leaf
    impurity: np.ndarray
    prediction: np.ndarray
    stats: np.ndarray  # nodes × each class's weight, or nodes × (Σw, Σw·y, Σw·y²)
    raw_count: np.ndarray  # int64

    def __len__(self) -> int:
        return len(self.feature)


class Forest(NamedTuple):
    """Trees end to end, for the scoring kernels."""

    roots: I32_1D
    feature: I32_1D
    right: I32_1D
    threshold: F64_1D
    arity: I32_1D
    category_starts: I32_1D
    categories: I32_1D
    values: F64_2D  # nodes × outputs

    @classmethod
    def of(cls, trees: list[Tree], values: list[np.ndarray]) -> "Forest":
        def joined(field: str, dtype: type = np.int32) -> np.ndarray:
            return np.concatenate([getattr(tree, field) for tree in trees]).astype(dtype)

        sizes = [len(tree) for tree in trees]
        roots = (np.cumsum(sizes) - sizes).astype(np.int32)
        lengths = np.concatenate([[0], *(np.diff(tree.category_starts) for tree in trees)])
        return cls(
            roots=roots,
            feature=joined("feature"),
            right=joined("right") + np.repeat(roots, sizes),
            threshold=joined("threshold", float),
            arity=joined("arity"),
            category_starts=np.cumsum(lengths, dtype=np.int32),
            categories=joined("categories"),
            values=np.concatenate(values).astype(float),
        )
