"""Nodes that wait to be split, and the splits that were found, each as a few parallel arrays."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from flintml.comm.base import Communicator

# A node's id is tree << PATH_BITS | path. The root's path is 1, and p's children are 2p and 2p + 1.
PATH_BITS = 31
PATH = (1 << PATH_BITS) - 1

_SIDES = np.arange(2)

R = TypeVar("R", bound="_Records")


def depths_of(ids: np.ndarray) -> np.ndarray:
    return np.frexp(ids & PATH)[1].astype(np.int64) - 1


def children_of(ids: np.ndarray) -> np.ndarray:
    """Return the ids of these nodes' children, left and right in turn."""
    return ((ids + (ids & PATH))[:, None] + _SIDES).ravel()


@dataclass(frozen=True)
class _Records:
    ids: np.ndarray
    totals: np.ndarray  # of all ranks' rows, by channel

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self: R, which: slice | np.ndarray) -> R:
        # Small trees spend much of their time here, and most often pick every node.
        if isinstance(which, slice):
            if which.start == 0 and which.stop >= len(self):
                return self
        elif which.dtype == bool and np.count_nonzero(which) == len(self):
            return self
        return type(self)(*[array[which] for array in vars(self).values()])

    @classmethod
    def join(cls: type[R], parts: list[R]) -> R:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Nodes(_Records):
    """Nodes that wait to be split: their ids, totals (nodes × channels) and spans."""

    spans: np.ndarray  # of this rank's entries

    @property
    def depths(self) -> np.ndarray:
        return depths_of(self.ids)

    def children(self, splits: "Splits") -> "Nodes":
        """Return both children of each node, still with their parent's span."""
        return Nodes(children_of(self.ids), splits.child_totals(), self.spans.repeat(2, axis=0))


@dataclass(frozen=True)
class Splits(_Records):
    """The best split of some nodes: each one's rule, its gain, and its left child's totals."""

    lefts: np.ndarray  # the left child's totals
    rules: np.ndarray
    gains: np.ndarray

    @classmethod
    def blank(cls, nodes: _Records, rule_size: int) -> "Splits":
        rules = np.full((len(nodes), rule_size), -1)
        return cls(
            nodes.ids,
            nodes.totals,
            np.zeros(nodes.totals.shape, np.int64),
            rules,
            np.zeros(len(nodes)),
        )

    @classmethod
    def none(cls, channels: int, rule_size: int) -> "Splits":
        return cls.blank(
            _Records(np.empty(0, np.int64), np.empty((0, channels), np.int64)), rule_size
        )

    def child_totals(self) -> np.ndarray:
        pairs = np.concatenate([self.lefts, self.totals - self.lefts], axis=1)
        return pairs.reshape(-1, self.totals.shape[1])

    def gather(self, comm: Communicator) -> "Splits":
        """Return all ranks' splits, in rank order."""
        arrays = [self.ids, self.totals, self.lefts, self.rules, self.gains.view(np.int64)]
        table = np.concatenate(comm.allgather(np.column_stack(arrays)))
        channels = self.totals.shape[1]
        parts = np.hsplit(table, [1, 1 + channels, 1 + 2 * channels, -1])
        ids, totals, lefts, rules, gains = map(np.ascontiguousarray, parts)
        return Splits(ids[:, 0], totals, lefts, rules, gains[:, 0].view(float))
