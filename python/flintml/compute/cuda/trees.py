"""A binned shard on a GPU, and scoring with fitted trees."""

from collections.abc import Callable

import numpy as np

from flintml.compute.binned_shard import (
    EXPONENTS,
    LOSSES,
    PAIRS,
    BaggingSpec,
    BinnedData,
    Bins,
    HistogramLayout,
    InMemoryBinnedShard,
)
from flintml.compute.block import Block, Matrix
from flintml.compute.cuda.blocks import upload
from flintml.compute.cuda.gpu import DeviceArray
from flintml.compute.cuda.kernels import WARP, KernelModule, Kernels, Struct
from flintml.compute.tree import Forest

_SHARED_SUMS = 4096  # that fit in a block's shared memory
_PIECE_ENTRIES = 4096


class CudaBinnedShard(InMemoryBinnedShard):
    """An ``InMemoryBinnedShard`` on a GPU. Its kernels are in trees.cu."""

    def __init__(self, kernels: Kernels, data: BinnedData) -> None:
        self._kernels = kernels
        self._gpu = kernels.gpu
        self._host = data
        weights = np.empty(0) if data.weights is None else data.weights
        self.host = {"labels": data.labels, "weights": weights, "held_out": data.held_out}
        self._module = KernelModule("trees", data.bins.values.dtype.name, data.bins.sparse)
        self._rows = len(data.labels)
        arrays = [*data.bins, data.labels, data.weights, data.ids, data.held_out]
        self._arrays = [self._gpu.upload(a) if isinstance(a, np.ndarray) else a for a in arrays]
        self._leaves = self._gpu.empty(self._rows, np.int32)
        self._copies = self._gpu.empty(self._rows, np.uint8)
        self.restart()

    def restart(self) -> None:
        self._targets = self._gpu.upload(self._host.labels)
        self._data = Struct(*self._arrays, self._targets, self._rows, len(self._host.bins.zeros))
        self._predictions = self._gpu.zeros(self._rows)

    def set_targets(self, layout: HistogramLayout) -> None:
        gpu, bands = self._gpu, np.array(layout.bands)
        self._center, self._channels = layout.center, layout.channels
        self._floors = gpu.upload(layout.weight_floors)
        groups = gpu.empty(self._rows, np.uint16) if layout.channels > layout.parts else None
        amounts = gpu.empty(self._rows * (layout.parts - 1), np.int64)
        self._layout = Struct(groups, amounts, layout.classes, layout.parts, layout.channels, 1)
        bands[:, 1::2] = 1 / bands[:, 1::2]
        self._on_rows("set_targets", self._layout, gpu.upload(bands), layout.center)

    def set_pairs(self, first: np.ndarray, second: np.ndarray) -> None:
        self._channels = PAIRS.channels
        amounts = self._gpu.upload(np.column_stack([first, second]))
        self._layout = Struct(None, amounts, PAIRS.classes, PAIRS.parts, PAIRS.channels, 0)

    def bag_rows(self, bagging: BaggingSpec) -> tuple[np.ndarray, DeviceArray]:
        gpu = self._gpu
        trees = len(bagging.salts)
        rows = self._rows
        self._entries = gpu.empty(trees * rows, np.int64)
        counts, totals = gpu.zeros(trees, np.int64), gpu.zeros((trees, self._channels), np.int64)
        cdf = self._cdf(bagging)
        for tree, salt in enumerate(bagging.salts):
            results = self._entries[tree * rows :], counts[tree:], totals[tree:]
            self._on_rows("bag_rows", self._layout, salt, *cdf, *results)
        begins = rows * np.arange(trees)
        return np.column_stack([begins, begins + gpu.download(counts)]), totals

    def place(self, entries: np.ndarray) -> None:
        self._entries = self._gpu.upload(entries)

    def snapshot(self) -> tuple[BinnedData, np.ndarray]:
        targets, entries = map(self._gpu.download, (self._targets, self._entries))
        *arrays, zeros = self._host.bins
        if not isinstance(arrays[0], np.ndarray):  # Most fits never need the bins on the host.
            self._host = self._host._replace(bins=Bins(*map(self._gpu.download, arrays), zeros))
        return self._host._replace(labels=targets), entries

    def histograms(self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray) -> DeviceArray:
        gpu, count = self._gpu, features.shape[1]
        sums, pieces = gpu.zeros((int(slots[-1]), self._channels), np.int64), _pieces(spans)
        if self._module.sparse:
            order = np.argsort(features, axis=1)
            slots = np.take_along_axis(slots[:-1].reshape(-1, count), order, axis=1)
            features = np.take_along_axis(features, order, axis=1)
        arrays = map(gpu.upload, (pieces, features, slots))
        shared = self._data, self._layout, self._entries, *arrays, count
        if self._module.sparse:
            self._on_pieces("sparse_histograms", len(pieces), *shared, sums)
        else:
            sweep = min(_SHARED_SUMS // (int(np.diff(slots).max()) * self._channels) or WARP, WARP)
            self._on_pieces(
                "dense_histograms", len(pieces) * -(-count // sweep), *shared, sweep, sums
            )
        return sums

    def partition(self, spans: np.ndarray, rules: np.ndarray) -> np.ndarray:
        gpu, pieces = self._gpu, self._gpu.upload(_pieces(spans))
        spare, counts = gpu.empty(self._entries.size, np.int64), gpu.zeros(spans.shape, np.int64)
        nodes = pieces, gpu.upload(spans), gpu.upload(rules), rules.shape[1]
        self._on_pieces("partition", len(pieces), self._data, self._entries, *nodes, spare, counts)
        self._on_pieces("copy_pieces", len(pieces), pieces, spare, self._entries)
        return spans[:, 0] + gpu.download(counts)[:, 0]

    def leaves_of(self, rules: np.ndarray, right: np.ndarray) -> np.ndarray:
        gpu = self._gpu
        self._on_rows(
            "leaves_of", gpu.upload(rules), rules.shape[1], gpu.upload(right), self._leaves
        )
        return gpu.download(self._leaves).view(np.uint32)

    def find_leaves(
        self, rules: np.ndarray, right: np.ndarray, bagging: BaggingSpec
    ) -> DeviceArray:
        gpu, peaks = self._gpu, self._gpu.zeros((len(rules), 3), np.int32)
        tree = gpu.upload(rules), rules.shape[1], gpu.upload(right), len(right)
        results = self._leaves, self._copies, peaks
        self._on_rows(
            "find_leaves", *tree, bagging.salts[0], *self._cdf(bagging), self._center, *results
        )
        return peaks

    def sum_leaves(self, scales: np.ndarray, fraction: float) -> DeviceArray:
        sums = self._gpu.zeros((len(scales), 2, 3), np.int64)
        units = self._center, self._gpu.upload(scales), fraction, len(scales)
        self._on_rows("sum_leaves", self._leaves, self._copies, *units, sums)
        return sums

    def boost(self, steps: np.ndarray, loss: str) -> DeviceArray:
        sums = self._gpu.zeros(2 + self._floors.size * EXPONENTS)
        change = self._leaves, self._gpu.upload(steps), LOSSES.index(loss), self._predictions
        self._on_rows("boost", *change, self._floors, self._floors.size, sums)
        return sums

    def _cdf(self, bagging: BaggingSpec) -> tuple[DeviceArray, int]:
        """Upload the CDF as whole numbers, since most GPUs compare float64 slowly."""
        return self._gpu.upload(np.ceil(bagging.cdf * 2.0**53).astype(np.uint64)), len(bagging.cdf)

    def _on_rows(self, name: str, *arguments: object) -> None:
        if self._rows:  # A fold may have all of this rank's.
            self._kernels.launch(self._module, name, self._rows, self._data, *arguments)

    def _on_pieces(self, name: str, blocks: int, *arguments: object) -> None:
        if blocks:  # This rank may have none of these nodes' rows.
            self._kernels.launch_blocks(self._module, name, blocks, *arguments)


def tree_scores(kernels: Kernels, forest: Forest, sums: int) -> Callable[[Matrix], np.ndarray]:
    """Return a function from rows on the host to their summed leaf values (rows × sums)."""
    gpu, width = kernels.gpu, forest.values.shape[1]
    arrays = list(map(gpu.upload, forest))

    def score(x: Matrix) -> np.ndarray:
        block, scores = upload(gpu, Block(x)), gpu.zeros((x.shape[0], sums))
        arguments = block.as_struct(), Struct(*arrays, len(forest.roots), width, sums), scores
        kernels.launch(block.module("tree_scores"), "add_scores", block.rows, *arguments)
        return gpu.download(scores)

    return score


def _pieces(spans: np.ndarray) -> np.ndarray:
    """Rows of (node, begin, end), short enough that large nodes spread over the GPU."""
    counts = -((spans[:, 0] - spans[:, 1]) // _PIECE_ENTRIES)
    nodes = np.repeat(np.arange(len(spans)), counts)
    numbers = np.arange(len(nodes)) - (np.cumsum(counts) - counts)[nodes]
    begins = spans[nodes, 0] + _PIECE_ENTRIES * numbers
    return np.column_stack([nodes, begins, np.minimum(begins + _PIECE_ENTRIES, spans[nodes, 1])])
