"""Binned rows on a device, and the passes over them that grow trees.

Histograms and leaves' sums are sums of whole numbers. So they are the same in any layout, and a
sibling's histogram follows from its parent's exactly.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from flintml.compute.shard import Sums

T = TypeVar("T")

# An entry is a row that a tree has drawn: row << COPY_BITS | how often.
COPY_BITS = 4
SUM_BITS = 62 - COPY_BITS  # for a sum of rows that are drawn once each
# A float64's exponent field is below EXPONENTS, and is BIAS for the values from 1 to 2.
EXPONENTS, BIAS = 2048, 1023
# A rule is a row of int64: the feature (-1 in a leaf), and the last bin that goes left. For any
# other set of bins, such as of categories, that is -1, and a bit for each bin follows.
FEATURE, CUT, MASK = range(3)
LOSSES = "squared", "absolute", "logistic"


class Bins(NamedTuple):
    """The bin of each feature value: dense row by row, or as CSR whose gaps are in the bin of zero.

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
    """A rank's binned rows, with a label, a weight, an id and a validation flag for each row."""

    bins: Bins
    labels: np.ndarray
    weights: np.ndarray | None
    ids: np.ndarray  # uint64, from which a row's random numbers follow
    held_out: np.ndarray


class Band(NamedTuple):
    """A range of row weights and weighted targets, with the fixed-point units that suit it.

    A row is in the first band whose least values it reaches. Units are powers of two.
    """

    least_weight: float
    weight_unit: float
    least_target: float = 0.0
    target_unit: float = 1.0


@dataclass(frozen=True)
class HistogramLayout:
    """The channels of a histogram bin, and the fixed-point units of each.

    A row adds to the ``parts`` channels of its group, which is its band and its class. The first
    part counts it. Then come its weight, if rows have any, and without classes its weighted target
    about ``center``. Those two are in multiples of its band's units. Most data has one band.
    Outliers get their own, so that they cost the other rows no precision.
    """

    classes: int
    weighted: bool
    bands: tuple[Band, ...]
    center: float = 0.0
    counted: bool = True  # False leaves out the first part.

    @property
    def parts(self) -> int:
        return self.counted + self.weighted + (not self.classes)

    @property
    def channels(self) -> int:
        return len(self.bands) * max(1, self.classes) * self.parts

    @property
    def weight_floors(self) -> np.ndarray:
        """The bands' distinct least weights, falling to 0."""
        return np.array(list(dict.fromkeys(band.least_weight for band in self.bands)), float)

    @property
    def units(self) -> np.ndarray:
        """The unit of each channel."""
        used = [self.counted, self.weighted, not self.classes]
        by_band = np.array([(1.0, band.weight_unit, band.target_unit) for band in self.bands])
        return np.tile(by_band[:, used], max(1, self.classes)).ravel()

    def by_class(self, totals: np.ndarray) -> np.ndarray:
        """Reshape nodes × channels to nodes × classes × parts, summing over the bands."""
        shape = len(totals), len(self.bands), max(1, self.classes), self.parts
        return totals.reshape(shape).sum(axis=1)


# Two channels, whose amounts and units the solver chooses.
PAIRS = HistogramLayout(0, True, (Band(0.0, 1.0),), counted=False)


class BaggingSpec(NamedTuple):
    """How trees sample their rows.

    A tree draws a row once for each value of ``cdf`` that the row's random number reaches.
    """

    salts: np.ndarray  # uint64, one for each tree
    cdf: np.ndarray


class BinnedShard(ABC):
    """A rank's binned rows, and the passes over them that grow trees.

    A node is a span of the entries: ``spans`` is nodes × 2, with each one's begin and end. A shard
    that keeps its rows in parts has these for each part, along a last axis.
    """

    @abstractmethod
    def map_parts(self, work: Callable[[int, "InMemoryBinnedShard"], T]) -> list[T]:
        """Call ``work`` with each part's number and that part, on the rank's threads."""

    @abstractmethod
    def restart(self) -> None:
        """Undo all boosting."""

    @abstractmethod
    def set_targets(self, layout: HistogramLayout) -> None:
        """Work out what each row adds, from its target. That starts as its label."""

    @abstractmethod
    def bag_rows(self, bagging: BaggingSpec) -> tuple[np.ndarray, Sums]:
        """Sample the entries anew. Return spans (trees × 2) and totals (trees × channels)."""

    @abstractmethod
    def snapshots(self) -> list[Callable[[], tuple[BinnedData, np.ndarray]]]:
        """Return a function for each part of the rows that gives its ``snapshot``."""

    @abstractmethod
    def histograms(self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray) -> Sums:
        """Sum the nodes' histograms, as bins × channels.

        ``features`` is nodes × m. The bins of ``features[node, i]`` start at ``slots[node * m +
        i]``. The last slot is the end. What sparse rows leave out is not added.
        """

    @abstractmethod
    def partition(self, spans: np.ndarray, rules: np.ndarray) -> np.ndarray:
        """Move the entries that go left to the front of each span. Return where they end."""

    @abstractmethod
    def find_leaves(self, rules: np.ndarray, right: np.ndarray, bagging: BaggingSpec) -> Sums:
        """Send every row down one tree, and remember its leaf and how often the tree drew it.

        A drawn row's moments are w, w·t and w·t², with t the target about the center, and with its
        copies in w. Return nodes × 3: the largest exponent field of each among a leaf's rows.
        """

    @abstractmethod
    def sum_leaves(self, scales: np.ndarray, fraction: float) -> Sums:
        """Sum each leaf's moments times their ``scales`` in fixed point, as nodes × 2 × 3.

        Each is rounded for the first word. What that leaves, times ``fraction``, is for the second.
        Both must stay below 2⁵¹.
        """

    @abstractmethod
    def boost(self, steps: np.ndarray, loss: str) -> Sums:
        """Add its leaf's step to each row's prediction, and take the loss's descent as target.

        Return Σw·loss over the training rows, and that over those held out. Then, for each of the
        layout's ``weight_floors``, how many training rows have each exponent field in w·target.
        """


class InMemoryBinnedShard(BinnedShard):
    """A binned shard that has all its rows in memory at once."""

    # Flat arrays on the host: "labels", "weights" (empty if there are none), "held_out", and any
    # that a solver adds. They may be on disk, so a change lasts only if it is assigned.
    host: MutableMapping[str, np.ndarray]

    def map_parts(self, work: Callable[[int, "InMemoryBinnedShard"], T]) -> list[T]:
        return [work(0, self)]

    @abstractmethod
    def set_pairs(self, first: np.ndarray, second: np.ndarray) -> None:
        """Have each row add these two int64 to histograms, whose layout is then ``PAIRS``."""

    @abstractmethod
    def leaves_of(self, rules: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Send every row down one tree, and return its leaf as a uint32 on the host."""

    @abstractmethod
    def place(self, entries: np.ndarray) -> None:
        """Replace the entries by these."""

    @abstractmethod
    def snapshot(self) -> tuple[BinnedData, np.ndarray]:
        """Return the data, with targets for labels, and the entries, both on the host."""

    def snapshots(self) -> list[Callable[[], tuple[BinnedData, np.ndarray]]]:
        whole = self.snapshot()
        return [lambda: whole]
