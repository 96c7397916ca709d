"""All that is fixed for a fit once its rows are binned. It is the same on every rank."""

import copy
import math

import numpy as np

from flintml.compute.binned_shard import COPY_BITS, MASK, BaggingSpec, HistogramLayout
from flintml.compute.cpu.hashing import mix
from flintml.compute.cpu.trees.binning import BinEdges
from flintml.solvers.trees.settings import TreeSettings
from flintml.solvers.trees.splits import TIE, Criteria, draw_features

_MAX_BATCH_BYTES = 8 << 20  # Larger batches leave the cache, and save no more time in collectives.
_WAITING_BATCHES = 8  # about one for each depth at which nodes fill a batch
CANDIDATE_SALT, _FEATURE_SALT, _FIRST_TREE_SALT = range(3)


def salts(seed: int, numbers: list[int] | np.ndarray) -> np.ndarray:
    """Derive a uint64 from the seed for each of these numbers."""
    return mix(mix(np.array([seed % 2**64], np.uint64)) + np.array(numbers, np.uint64))


class GrowContext:
    """What every node of a fit shares: its settings, bin edges, sampling and memory limits."""

    def __init__(
        self,
        settings: TreeSettings,
        edges: BinEdges,
        arities: np.ndarray,
        bins: int,
        total_weight: float,
        row_bytes: int,
        zero_bins: np.ndarray | None,
        work: int,
    ) -> None:
        self.settings = settings
        self.edges = edges
        self.arities = arities
        self.row_bytes = row_bytes
        self.work = work  # bytes for temporaries, on the rank that has the fewest
        self.zero_bins = zero_bins  # if the rows are sparse
        in_a_set = edges.bin_counts if settings.bins_as_xgboost else arities
        self.rule_size = MASK + -(-int(in_a_set.max()) // 64)
        self.memory = min(settings.max_memory_mb << 20, _MAX_BATCH_BYTES, work // _WAITING_BATCHES)
        self.feature_salt = salts(settings.seed, [_FEATURE_SALT])[0]
        self._bins = bins
        self._total_weight = total_weight
        self._bin_counts = edges.bin_counts
        self._count = settings.features_per_node(len(arities))
        self.uses_all_features = self._count == len(arities)
        # A feature with one bin cannot split, but a node needs some feature.
        self.usable = np.union1d(np.flatnonzero(self._bin_counts > 1), [0]).astype(np.int32)
        self.bins_per_node = math.ceil(
            self._bin_counts[self.usable].sum()
            if self.uses_all_features
            else self._count * self._bin_counts.mean()
        )

    def limited_to(self, features: np.ndarray) -> "GrowContext":
        """The same context, but that histograms have only these rising features."""
        limited = copy.copy(self)
        useful = features[self._bin_counts[features] > 1]
        limited.usable = (useful if len(useful) else features[:1]).astype(np.int32)
        limited.bins_per_node = int(self._bin_counts[limited.usable].sum())
        return limited

    def features_of(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ``features`` and ``slots`` of these nodes' histograms."""
        if self.uses_all_features:
            features = self.usable[None].repeat(len(ids), axis=0)
        else:
            features = draw_features(ids, self.feature_salt, len(self.arities), self._count)
        slots = np.zeros(features.size + 1, np.int64)
        self._bin_counts.take(features).cumsum(out=slots[1:])
        return features, slots

    def bagging(self, trees: np.ndarray) -> BaggingSpec:
        """Return how the trees with these numbers sample their rows."""
        rate = self.settings.subsampling_rate
        cdf = np.array([1 - rate])
        if self.settings.bootstrap:  # Poisson's distribution, as far as an entry can count
            cdf = np.cumsum([rate**n / math.factorial(n) for n in range((1 << COPY_BITS) - 1)])
            cdf *= math.exp(-rate)
        return BaggingSpec(salts(self.settings.seed, _FIRST_TREE_SALT + trees), cdf)

    def criteria(self, layout: HistogramLayout) -> Criteria:
        """Return the rules of a valid split, in the units of these histograms."""
        settings = self.settings
        weight_unit = 1.0
        if layout.weighted:  # The total's last digits follow the rows' order, and decide no tie.
            weight_unit = TIE * (layout.bands[0].weight_unit if len(layout.bands) == 1 else 1)
        with np.errstate(all="ignore"):
            min_gain = np.square(np.sqrt(settings.min_info_gain) / mean_unit(layout))
        return Criteria(
            classes=layout.classes,
            parts=layout.parts,
            weighted=layout.weighted,
            entropy=settings.impurity == "entropy",
            min_count=settings.min_instances,
            min_weight=settings.min_weight_fraction * self._total_weight / weight_unit,
            min_gain=float(min_gain),
            max_unordered=int(math.log2(self._bins // 2 + 1)) + 1 if layout.classes > 2 else 0,
        )


def mean_unit(layout: HistogramLayout) -> float:
    """Return the unit of a mean that is taken from histograms. A gain is in its square."""
    band, *others = layout.bands
    return 1.0 if layout.classes or others else band.target_unit / band.weight_unit
