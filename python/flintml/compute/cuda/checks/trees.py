"""The self-tests of the tree kernels. Each yields pairs of the GPU's and the CPU's results."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.binned_shard import (
    LOSSES,
    BaggingSpec,
    Band,
    BinnedData,
    Bins,
    HistogramLayout,
    InMemoryBinnedShard,
)
from flintml.compute.cpu import tree_scores as cpu_scores
from flintml.compute.cpu.trees.binned_shard import CpuBinnedShard
from flintml.compute.cpu.trees.binning import BinEdges
from flintml.compute.cuda.binning import bin_rows
from flintml.compute.cuda.kernels import KernelModule, Kernels
from flintml.compute.cuda.trees import CudaBinnedShard, tree_scores
from flintml.compute.tree import Forest, Tree

_ROWS, _FEATURES, _BINS = 600, 40, 5  # Several blocks add to the same totals.
# A continuous split, a categorical one below it, and three leaves.
_RULES = np.array([[3, 1, 0], [7, -1, 0b01101], *[[-1, -1, -1]] * 3])
_RIGHT = np.array([4, 3, -1, -1, -1])
# Units so fine that amounts fill both of their words. Those below the center are negative.
_LAYOUTS = (
    HistogramLayout(2, True, (Band(1.0, 2.0**-45), Band(0.0, 2.0**-46))),
    HistogramLayout(500, True, (Band(0.0, 2.0**-45),)),  # too many channels for shared memory
    HistogramLayout(0, True, (Band(0.0, 2.0**-45, 0.0, 2.0**-44),), 0.25),
    HistogramLayout(
        0, True, (Band(1, 2.0**-45, 0.6, 2.0**-44), Band(1, 2.0**-45), Band(0, 2.0**-46)), 0.25
    ),
)


def binning(kernels: Kernels, module: KernelModule) -> Iterator[tuple[Any, Any]]:
    rng = np.random.default_rng(0)
    x = (rng.integers(-9, 10, (77, 3)) / 3).astype(module.dtype)  # Some lie on a threshold.
    stored = csr_array(x)
    for most in (7, 300, 70_000):  # for each size of bin
        own = [np.arange(-3, 4) / 3, np.empty(0), np.linspace(-2, 2, most)]
        edges = BinEdges(np.concatenate(own), np.cumsum([0, *map(len, own)]))
        expected = np.column_stack([np.searchsorted(own[j], x[:, j]) for j in range(3)])
        rows = [stored if module.sparse else x]
        yield bin_rows(kernels, edges, rows, False, x.size).values, expected.ravel()
        if module.sparse:
            bins = bin_rows(kernels, edges, rows, True, stored.nnz)
            yield from zip(bins, (expected[x != 0], stored.indices, stored.indptr), strict=False)


def growing(kernels: Kernels, module: KernelModule) -> Iterator[tuple[Any, Any]]:
    rng = np.random.default_rng(0)
    x = rng.integers(_BINS, size=(_ROWS, _FEATURES)).astype(module.dtype)
    zeros = np.zeros(_FEATURES, np.int32)
    bins = Bins(x.reshape(-1), np.empty(0, np.int32), np.empty(0, np.int64), zeros)
    if module.sparse:
        stored = csr_array(x)
        bins = Bins(stored.data, stored.indices, stored.indptr.astype(np.int64), zeros)
    labels, weights = 1.0 * rng.integers(2, size=_ROWS), rng.uniform(0.5, 2, _ROWS)
    ids = rng.integers(2**64, size=_ROWS, dtype=np.uint64)
    data = BinnedData(bins, labels, weights, ids, rng.random(_ROWS) < 0.2)
    return zip(
        _results(CudaBinnedShard(kernels, data)), _results(CpuBinnedShard(data, 1)), strict=True
    )


def _results(shard: InMemoryBinnedShard) -> Iterator[Any]:
    bagging = BaggingSpec(np.array([1, 2], np.uint64), np.array([0.3, 0.7]))
    features = np.array([np.arange(_FEATURES), np.arange(_FEATURES)[::-1]], np.int32)
    pairs = np.random.default_rng(0).integers(-(2**45), 2**45, (2, _ROWS))
    yield shard.leaves_of(_RULES, _RIGHT)
    for layout in (None, *_LAYOUTS):
        shard.set_targets(layout) if layout else shard.set_pairs(*pairs)
        spans, totals = shard.bag_rows(bagging)
        yield totals
        spans[:, 1] = shard.partition(spans, _RULES[:2])
        yield shard.histograms(spans, features, _BINS * np.arange(features.size + 1))
    for loss, unused in zip(LOSSES, (0, 0, 1500), strict=True):  # too many for shared memory
        rules, right = np.pad(_RULES, [(0, unused), (0, 0)]), np.pad(_RIGHT, (0, unused))
        yield shard.find_leaves(rules, right, bagging._replace(salts=bagging.salts[:1]))
        yield shard.sum_leaves(np.full((len(rules), 3), 2.0**40), 2.0**48)
        yield shard.boost(np.linspace(-1, 2, len(_RULES)), loss)
        yield shard.snapshot()[0].labels


def scoring(kernels: Kernels, module: KernelModule) -> Iterator[tuple[Any, Any]]:
    rng, unused = np.random.default_rng(0), np.empty(0)
    x = rng.integers(_BINS + 1, size=(77, _FEATURES)).astype(module.dtype)
    x[::9, 3] = x[::7, 7] = np.nan
    x = csr_array(x) if module.sparse else x
    splits = _RULES[:, 0], _RIGHT, np.full(5, 2.0), np.array([0, _BINS, 0, 0, 0])
    tree = Tree(*splits, np.array([0, 0, 3, 3, 3, 3]), np.array([0, 2, 3]), *[unused] * 5)
    trees = [tree, dataclasses.replace(tree, missing_left=np.arange(5) == 0)]
    values = list(rng.normal(size=(2, len(tree), 3)))
    for sums in (3, 6):
        yield (
            tree_scores(kernels, Forest.of(trees, values), sums)(x),
            cpu_scores.tree_scores(trees, values, sums)(x),
        )
