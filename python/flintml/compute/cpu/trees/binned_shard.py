"""A binned shard on the host."""

from collections.abc import Callable, MutableMapping
from typing import cast

import numpy as np

from flintml.compute.binned_shard import (
    LOSSES,
    PAIRS,
    BaggingSpec,
    BinnedData,
    Bins,
    HistogramLayout,
    InMemoryBinnedShard,
)
from flintml.compute.cpu.threads import on_threads
from flintml.compute.cpu.trees import entries, histograms, rows, sweeps
from flintml.compute.memory.arrays import SpillableDict

FIXED = {*Bins._fields, *BinnedData._fields}  # the arrays that no pass changes
# A node with few of the features and many of the rows is read from a copy that lies by columns.
_FEW_FEATURES, _LARGE_NODE = 0.3, 1 / 300
# That copy also makes it cheaper to read one bin of a row, by about the time to copy this many.
_BINS_PER_READ = 32
_MIN_SHARED_VALUES = 1 << 17  # Fewer are read before a thread has started.
_ROWS_PER_TABLE = 256  # repay a node's table of where each bin goes


class CpuBinnedShard(InMemoryBinnedShard):
    """An ``InMemoryBinnedShard`` on the CPU.

    With ``spill``, all that it has for each row lies there between passes. Its ``threads`` share
    nodes. To share rows, there is ``ChunkedBinnedShard``.
    """

    def __init__(self, data: BinnedData, threads: int, spill: SpillableDict | None = None) -> None:
        self._threads = threads
        self._spill = spill
        self._rows = len(data.labels)
        self._zeros = data.bins.zeros
        self._sparse = data.bins.sparse
        self._num_features = len(data.bins.zeros)
        self._weighted = data.weights is not None
        self._own: MutableMapping[str, np.ndarray] = {} if spill is None else spill
        self._own.update(zip(Bins._fields[:-1], data.bins, strict=False))
        self._own.update(labels=data.labels, ids=data.ids, held_out=data.held_out)
        self._own["weights"] = np.empty(0) if data.weights is None else data.weights
        self.host = self._own
        self._boosted = False
        self._columns: np.ndarray | None = None
        self._most = 0  # bins of any feature that these rows reach, once that is known
        self._reads = 0  # of single bins
        self._words = np.empty(0, np.int64)

    def restart(self) -> None:
        self._boosted = False

    def set_targets(self, layout: HistogramLayout) -> None:
        self._layout = layout
        own, targets = self._own, self._targets()
        weights, held_out = own["weights"], own["held_out"]
        limits = np.array(layout.bands)
        bands = np.empty(self._rows if len(limits) > 1 else 0, np.uint16)
        if len(bands):
            rows.find_bands(targets, weights, layout.center, limits, bands)
        groups = targets.astype(np.uint16) if layout.classes else bands
        if layout.classes and len(bands):
            groups += bands * np.uint16(layout.classes)
        own["groups"] = groups

        def set_part(part: int, values: np.ndarray, factors: np.ndarray, center: float) -> None:
            amounts, scales = np.empty(self._rows, np.int64), 1 / units[:, part]
            rows.in_units(values, factors, held_out, center, bands, scales, amounts)
            own[f"part {part}"] = amounts

        units = layout.units.reshape(len(limits), -1)
        if layout.weighted:
            set_part(1, weights, np.empty(0), 0.0)
        if not layout.classes:
            set_part(layout.parts - 1, targets, weights, layout.center)

    def set_pairs(self, first: np.ndarray, second: np.ndarray) -> None:
        self._layout = PAIRS
        self._own.update({"groups": np.empty(0, np.uint16), "part 0": first, "part 1": second})

    def bag_rows(self, bagging: BaggingSpec) -> tuple[np.ndarray, np.ndarray]:
        own, trees = self._own, len(bagging.salts)
        if self._spill is None:
            own.pop("entries", None)  # to make room for the new ones
        drawn, spans = np.empty(trees * self._rows + 1, np.int64), np.empty((trees, 2), np.int64)
        totals = np.zeros((trees, self._layout.channels), np.int64)
        results = drawn, spans, totals
        entries.bag_rows(
            own["ids"], own["held_out"], *bagging, own["groups"], self._parts(), *results
        )
        own["entries"] = drawn[: spans[-1, 1]]
        return spans, totals

    def place(self, entries: np.ndarray) -> None:
        self._own["entries"] = entries

    def snapshot(self) -> tuple[BinnedData, np.ndarray]:
        own = self._own
        scalars = self._targets(), own["weights"] if self._weighted else None
        data = BinnedData(Bins(*self._bins()), *scalars, own["ids"], own["held_out"])
        return data, own["entries"]

    def histograms(self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray) -> np.ndarray:
        sums = np.zeros((slots[-1], self._layout.channels), np.int64)
        self.add_histograms(spans, features, slots, sums, self._threads)
        return sums

    def add_histograms(
        self,
        spans: np.ndarray,
        features: np.ndarray,
        slots: np.ndarray,
        sums: np.ndarray,
        threads: int,
    ) -> None:
        bins = self._bins()
        drawn = self._own["entries"]
        count = features.shape[1]
        shared = drawn, spans, features, slots, self._own["groups"], self._parts(), sums
        sizes = spans[:, 1] - spans[:, 0]

        def add(kernel: Callable[..., None], source: object, wanted: np.ndarray) -> None:
            nodes = wanted.nonzero()[0]
            _share(lambda own: kernel(own, source, *shared), nodes, sizes[nodes] * count, threads)

        waiting = sizes > 0
        if self._sparse:
            add(histograms.add_sparse, bins, waiting)
        elif sweeps.suits(bins[0].dtype, self._num_features, count, self._layout.channels):
            self._most = self._most or int(bins[0].max(initial=0)) + 1
            sweep = sweeps.add_rows if self._layout.counted else sweeps.add_pairs
            add(sweep, (bins[0], self._num_features, self._most), waiting)
        else:
            large = (sizes > _LARGE_NODE * self._rows) & self._layout.counted
            if self._spill is None and count <= _FEW_FEATURES * self._num_features and large.any():
                if len(self._words) < (size := len(drawn) * self._layout.parts):
                    self._words = np.empty(size + size // 50, np.int64)
                add(histograms.add_by_column, (self._by_columns(), self._words), large)
                waiting &= ~large
            add(histograms.add_dense, bins, waiting)

    def partition(self, spans: np.ndarray, rules: np.ndarray) -> np.ndarray:
        middles = spans[:, 0].copy()
        drawn = self._own["entries"]
        sizes = spans[:, 1] - spans[:, 0]
        shared = *self._single_bins(int(sizes.sum())), drawn, spans, rules, middles

        def work(nodes: np.ndarray) -> None:
            entries.partition(nodes, *shared, np.empty(sizes[nodes].max(), np.int64))

        _share(work, sizes.nonzero()[0], sizes[sizes > 0], self._threads)
        if self._spill is not None:
            self._spill.write("entries", int(spans.min()), drawn[spans.min() : spans.max()])
        return middles

    def leaves_of(self, rules: np.ndarray, right: np.ndarray) -> np.ndarray:
        leaves = np.empty(self._rows, np.uint32)
        bins, strides = self._single_bins(self._rows)
        few_nodes = len(right) < min(self._rows // _ROWS_PER_TABLE, 1 << 16)
        if few_nodes and bins[0].dtype == np.uint8 and not self._sparse:
            entries.look_up_leaves(bins[0], strides, rules, right, leaves)
        else:
            entries.find_leaves(bins, strides, rules, right, leaves)
        return leaves

    def find_leaves(self, rules: np.ndarray, right: np.ndarray, bagging: BaggingSpec) -> np.ndarray:
        own, peaks = self._own, np.zeros((len(rules), 4))
        leaves, copies = self.leaves_of(rules, right), np.empty(self._rows, np.uint8)
        scalars = self._targets(), own["weights"], self._layout.center, own["held_out"], own["ids"]
        rows.find_peaks(leaves, *scalars, bagging.salts[0], bagging.cdf, copies, peaks)
        own["leaves"], own["copies"] = leaves, copies
        return (peaks[:, :3].view(np.int64) >> 52).astype(np.int32)

    def sum_leaves(self, scales: np.ndarray, fraction: float) -> np.ndarray:
        own, sums = self._own, np.zeros((len(scales), 2, 4), np.int64)
        padded = np.zeros((len(scales), 4))
        padded[:, :3] = scales
        scalars = own["leaves"], self._targets(), own["weights"], self._layout.center, own["copies"]
        rows.add_to_leaves(*scalars, padded, fraction, sums)
        return sums[:, :, :3].copy()

    def boost(self, steps: np.ndarray, loss: str) -> np.ndarray:
        own = self._own
        predictions = own["predictions"] if self._boosted else np.zeros(self._rows)
        targets = own["targets"] if self._boosted else np.empty(self._rows)
        scalars = own["labels"], own["weights"], own["held_out"], predictions, targets
        losses = rows.boost(own["leaves"], steps, LOSSES.index(loss), *scalars)
        exponent_counts = rows.count_exponents(targets, *scalars[1:3], self._layout.weight_floors)
        own["predictions"], own["targets"], self._boosted = predictions, targets, True
        return np.append(losses, exponent_counts)

    def _bins(self) -> entries.BinArrays:
        return self._own["values"], self._own["columns"], self._own["starts"], self._zeros

    def _by_columns(self) -> np.ndarray:
        if self._columns is None:
            values = self._own["values"].reshape(self._rows, -1)
            self._columns = np.empty(values.shape[::-1], values.dtype)
            histograms.transpose(values, self._columns)
        return self._columns

    def _single_bins(self, reads: int) -> tuple[entries.BinArrays, tuple[int, int]]:
        """The bins, and the strides of rows and features. By columns, once that would have paid."""
        self._reads += reads
        pays = self._reads * _BINS_PER_READ > self._rows * self._num_features
        if self._columns is None and not (pays and self._spill is None and not self._sparse):
            return self._bins(), (self._num_features, 1)
        return (self._by_columns().reshape(-1), *self._bins()[1:]), (1, self._rows)

    def _targets(self) -> np.ndarray:
        return self._own["targets" if self._boosted else "labels"]

    def _parts(self) -> entries.Parts:
        """Kernels are compiled for the length of this tuple. An empty first one is the count."""
        first = np.empty(0, np.int64) if self._layout.counted else self._own["part 0"]
        amounts = (self._own[f"part {part}"] for part in range(1, self._layout.parts))
        return cast(entries.Parts, (first, *amounts))


def _share(
    work: Callable[[np.ndarray], None], nodes: np.ndarray, values: np.ndarray, threads: int
) -> None:
    """Give each thread a run of the nodes, with about as many values to read."""
    if threads > 1 and (total := values.sum()) >= _MIN_SHARED_VALUES:
        owners = (np.cumsum(values) - values // 2 - 1) * threads // total
        shares = np.split(nodes, np.flatnonzero(np.diff(owners)) + 1)
        on_threads(lambda thread: work(shares[thread]), len(shares))
    elif len(nodes):
        work(nodes)
