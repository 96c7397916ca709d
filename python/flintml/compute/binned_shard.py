"""Binned rows on a device, and the passes over them that grow trees.

Histograms and leaves' sums are sums of whole numbers. So they are the same in any layout, and a
sibling's histogram follows from its parent's exactly.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flintml.compute.shard import Sums

# An entry is a row that a tree has drawn: row << COPY_BITS | how often.
COPY_BITS = 4
SUM_BITS = 62 - COPY_BITS  # for a sum of rows that are drawn once each
# A float64's exponent field is below EXPONENTS, and is BIAS for the values from 1 to 2.
EXPONENTS, BIAS = 2048, 1023
# A rule is a row of int64: the feature (-1 in a leaf), and the last bin that goes left. For a
# categorical feature that is -1, and a bit for each bin follows.
FEATURE, CUT, MASK = range(3)
LOSSES = "squared", "absolute", "logistic"


class Bins(NamedTuple):
    """Each value's bin: for all values row by row, or as CSR, where a gap is in the bin of zero.

    The first three arrays may lie on a GPU.
    """

    values: np.ndarray
    columns: np.ndarray  # int32, and empty if dense
    starts: np.ndarray  # int64, and empty if dense
    zeros: np.ndarray  # int32: each feature's bin of zero

    @property
    def sparse(self) -> bool:
        return len(self.starts) > 0


class BinnedData(NamedTuple):
    bins: Bins
    labels: np.ndarray
    weights: np.ndarray | None
    ids: np.ndarray  # uint64, from which a row's random numbers follow
    held_out: np.ndarray


class Band(NamedTuple):
    """Rows whose weights are of like size, as are their weighted targets, and the units of both.

    A row is in the first band whose least values it reaches. Units are powers of two.
    """

    least_weight: float
    weight_unit: float
    least_target: float = 0.0
    target_unit: float = 1.0


@dataclass(frozen=True)
class HistogramLayout:
    """What a row adds to its bin, in the ``parts`` channels of its group: its band and its class.

    The first part counts it. Then come its weight, if rows have any, and without classes its
    weighted target about ``center``. Those two are in multiples of its band's units.
    Most data has one band. Outliers get their own, so that they cost the other rows no precision.
    """

    classes: int
    weighted: bool
    bands: tuple[Band, ...]
    center: float = 0.0

    @property
    def parts(self) -> int:
        return 1 + self.weighted + (not self.classes)

    @property
    def channels(self) -> int:
        return len(self.bands) * max(1, self.classes) * self.parts

    @property
    def weight_floors(self) -> np.ndarray:
        """The bands' distinct least weights, falling to 0."""
        return np.array(list(dict.fromkeys(band.least_weight for band in self.bands)), float)

    @property
    def units(self) -> np.ndarray:
        """Each channel's."""
        used = [True, self.weighted, not self.classes]
        by_band = np.array([(1.0, band.weight_unit, band.target_unit) for band in self.bands])
        return np.tile(by_band[:, used], max(1, self.classes)).ravel()

    def by_class(self, totals: np.ndarray) -> np.ndarray:
        """From nodes × channels to nodes × classes × parts, summed over the bands."""
        shape = len(totals), len(self.bands), max(1, self.classes), self.parts
        return totals.reshape(shape).sum(axis=1)


class BaggingSpec(NamedTuple):
    """A tree draws a row once for each of ``odds`` that the row's random number reaches."""

    salts: np.ndarray  # uint64, one for each tree
    odds: np.ndarray


class BinnedShard(ABC):
    """A node is a span of the entries: a row of ``spans``, with its begin and end.

    A grove that keeps its rows in parts has these for each part, along a last axis.
    """

    @abstractmethod
    def restart(self) -> None:
        """Undo all boosting."""

    @abstractmethod
    def set_targets(self, tally: HistogramLayout) -> None:
        """Work out what each row adds, from its target. That starts as its label."""

    @abstractmethod
    def draw(self, draw: BaggingSpec) -> tuple[np.ndarray, Sums]:
        """Replace the entries. Return each tree's span, and its totals by channel."""

    @abstractmethod
    def snapshots(self) -> list[Callable[[], tuple[BinnedData, np.ndarray]]]:
        """For each part of the rows, a way to its ``InMemoryBinnedShard.snapshot``."""

    @abstractmethod
    def histograms(self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray) -> Sums:
        """Bins × channels. Those of ``features[node, i]`` start at ``slots[node * m + i]``.

        The last slot is the end. What sparse rows leave out is not added.
        """

    @abstractmethod
    def partition(self, spans: np.ndarray, rules: np.ndarray) -> np.ndarray:
        """Move the entries that go left to the front of each span. Return where they end."""

    @abstractmethod
    def find_leaves(self, rules: np.ndarray, right: np.ndarray, draw: BaggingSpec) -> Sums:
        """Send every row down one tree, and remember its leaf and how often the tree drew it.

        A drawn row's moments are w, w·t and w·t², with t the target about the center, and with its
        copies in w. Return nodes × 3: the largest exponent field of each among a leaf's rows.
        """

    @abstractmethod
    def sum_leaves(self, scales: np.ndarray, fraction: float) -> Sums:
        """Nodes × 2 × 3: the sums of the moments times their ``scales``, in fixed point.

        Each is rounded for the first word. What that leaves, times ``fraction``, is for the second.
        Both must stay below 2⁵¹.
        """

    @abstractmethod
    def boost(self, steps: np.ndarray, loss: str) -> Sums:
        """Add its leaf's step to each row's prediction, and take the loss's descent as target.

        Return Σw·loss over the training rows, and that over those held out. Then, for each of the
        tally's ``weight_floors``, how many training rows have each exponent field in w·target.
        """


class InMemoryBinnedShard(BinnedShard):
    """All its rows are at hand at once."""

    @abstractmethod
    def place(self, entries: np.ndarray) -> None:
        """Replace the entries by these."""

    @abstractmethod
    def snapshot(self) -> tuple[BinnedData, np.ndarray]:
        """On the host: the table with targets for labels, and the entries."""

    def snapshots(self) -> list[Callable[[], tuple[BinnedData, np.ndarray]]]:
        whole = self.snapshot()
        return [lambda: whole]
