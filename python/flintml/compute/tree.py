"""A fitted tree, as plain arrays."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flintml.compute.array_types import F64_1D, F64_2D, I32_1D, U64_1D, Bool_1D


@dataclass(frozen=True)
class Tree:
    """A fitted tree: arrays with an entry for each node in pre-order, with MLlib's meanings.

    A row goes left if its value is at most the threshold, or is one of the node's categories. NaN,
    and a value that is no category, go where ``default_left`` says.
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
    missing_left: np.ndarray = field(default_factory=lambda: np.empty(0, bool))  # if it was learned

    def __len__(self) -> int:
        return len(self.feature)

    @property
    def default_left(self) -> np.ndarray:
        """Where NaN goes left. In MLlib's trees, that is where most categories do."""
        if len(self.missing_left):
            return self.missing_left
        return 2 * np.diff(self.category_starts) > self.arity

    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """The categories as bits: each node's number of uint64, and all of those."""
        owners = np.arange(len(self)).repeat(np.diff(self.category_starts))
        sizes = np.zeros(len(self), np.int64)
        np.maximum.at(sizes, owners, self.categories // 64 + 1)
        words = np.zeros(sizes.sum(), np.uint64)
        bits = np.uint64(1) << (self.categories % 64).astype(np.uint64)
        np.add.at(words, (sizes.cumsum() - sizes)[owners] + self.categories // 64, bits)
        return sizes, words


class Forest(NamedTuple):
    """Trees end to end, for the scoring kernels.

    Where a row has more sums than a node has values, the trees take turns to add to them.
    """

    roots: I32_1D
    feature: I32_1D
    right: I32_1D
    threshold: F64_1D
    arity: I32_1D
    default_left: Bool_1D
    mask_starts: I32_1D
    masks: U64_1D
    values: F64_2D  # a row for each node

    @classmethod
    def of(cls, trees: list[Tree], values: list[np.ndarray]) -> "Forest":
        def joined(field: str, dtype: type = np.int32) -> np.ndarray:
            return np.concatenate([getattr(tree, field) for tree in trees]).astype(dtype)

        sizes = [len(tree) for tree in trees]
        roots = (np.cumsum(sizes) - sizes).astype(np.int32)
        lengths, masks = zip(*(tree.masks() for tree in trees), strict=True)
        return cls(
            roots=roots,
            feature=joined("feature"),
            right=joined("right") + np.repeat(roots, sizes),
            threshold=joined("threshold", float),
            arity=joined("arity"),
            default_left=joined("default_left", bool),
            mask_starts=np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int32),
            masks=np.concatenate(masks),
            values=np.concatenate(values).astype(float),
        )
