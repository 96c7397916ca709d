"""Binned rows on a device, and the passes over them that grow trees.

Histograms are sums of whole numbers. So they are the same in any layout, and a sibling's follows
from its parent's exactly.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flintml.compute.shard import Sums

# An entry is a row that a tree has drawn: row << COPY_BITS | how often.
COPY_BITS = 4
# A rule is a row of int64: the feature (-1 in a leaf), and the last bin that goes left. For a
# categorical feature that is -1, and a bit for each bin follows.
FEATURE, CUT, MASK = range(3)
LOSSES = "squared", "absolute", "logistic"


class Bins(NamedTuple):
    """Each value's bin: for all values row by row, or as CSR without those in the bin of zero."""

    values: np.ndarray
    columns: np.ndarray  # int32, and empty if dense
    starts: np.ndarray  # int64, and empty if dense
    zeros: np.ndarray  # int32: each feature's bin of zero

    @property
    def sparse(self) -> bool:
        return len(self.starts) > 0


class Table(NamedTuple):
    bins: Bins
    labels: np.ndarray
    weights: np.ndarray | None
    ids: np.ndarray  # uint64, from which a row's random numbers follow
    held_out: np.ndarray


@dataclass(frozen=True)
class Tally:
    """What a row adds to its bin, in the ``parts`` channels of its class.

    The first part counts it. Then come its weight, if rows have any, and without classes its
    weighted target about ``centre``. Those two are in multiples of their units.
    """

    classes: int
    weight_unit: float | None
    centre: float = 0.0
    target_unit: float = 1.0

    @property
    def parts(self) -> int:
        return 1 + (self.weight_unit is not None) + (not self.classes)

    @property
    def channels(self) -> int:
        return max(1, self.classes) * self.parts

    @staticmethod
    def unit_for(total: float) -> float:
        """The finest in which values whose sizes add up to ``total`` cannot overflow."""
        return math.ldexp(1, max(math.frexp(total)[1] + COPY_BITS - 62, -1000))


class Draw(NamedTuple):
    """A tree draws a row once for each of ``odds`` that the row's random number reaches."""

    salts: np.ndarray  # uint64, one for each tree
    odds: np.ndarray


class Grove(ABC):
    """A node is a span of the entries: a row of ``spans``, with its begin and end.

    A grove that keeps its rows in parts has these for each part, along a last axis.
    """

    @abstractmethod
    def restart(self) -> None:
        """Undo all boosting."""

    @abstractmethod
    def aim(self, tally: Tally) -> None:
        """Work out what each row adds, from its target. That starts as its label."""

    @abstractmethod
    def draw(self, draw: Draw) -> tuple[np.ndarray, Sums]:
        """Replace the entries. Return each tree's span, and its totals by channel."""

    @abstractmethod
    def snapshots(self) -> list[Callable[[], tuple[Table, np.ndarray]]]:
        """For each part of the rows, a way to its ``WholeGrove.snapshot``."""

    @abstractmethod
    def histograms(self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray) -> Sums:
        """Bins × channels. Those of ``features[node, i]`` start at ``slots[node * m + i]``.

        The last slot is the end. Sparse rows leave the bin of zero empty.
        """

    @abstractmethod
    def partition(self, spans: np.ndarray, rules: np.ndarray) -> np.ndarray:
        """Move the entries that go left to the front of each span. Return where they end."""

    @abstractmethod
    def sum_leaves(self, rules: np.ndarray, right: np.ndarray, draw: Draw) -> Sums:
        """Send every row down one tree, and remember its leaf.

        Return nodes × (Σw, Σw·t, Σw·t²) over the rows drawn, with t the target about the centre.
        """

    @abstractmethod
    def boost(self, steps: np.ndarray, loss: str) -> Sums:
        """Add its leaf's step to each row's prediction, and take the loss's descent as target.

        Return Σw·loss over the training rows, that over those held out, and Σw·|target|.
        """


class WholeGrove(Grove):
    """All its rows are at hand at once."""

    @abstractmethod
    def place(self, entries: np.ndarray) -> None:
        """Replace the entries by these."""

    @abstractmethod
    def snapshot(self) -> tuple[Table, np.ndarray]:
        """On the host: the table with targets for labels, and the entries."""

    def snapshots(self) -> list[Callable[[], tuple[Table, np.ndarray]]]:
        whole = self.snapshot()
        return [lambda: whole]
