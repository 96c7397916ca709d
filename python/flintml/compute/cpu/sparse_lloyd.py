"""One pass of Lloyd's iterations for sparse centers, which never costs centers × width."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Block, Matrix
from flintml.compute.cpu.nearest.sparse import SparseRanking
from flintml.compute.cpu.rows import CpuRows
from flintml.compute.matrices import stack, stored_as, sum_by_label
from flintml.compute.shard import ClusterSums

# Adding rows up has a cost that follows the width, so this many values are added at once.
_BUFFERED_VALUES = 1 << 20


class CpuSparseLloyd:
    """The ``SparseLloyd`` pass of rows on the host."""

    def __init__(self, rows: CpuRows) -> None:
        self._rows = rows

    def count_values(self) -> int:
        return sum(self._rows.map(lambda blocks: sum(block.x.size for block in blocks)))

    def __call__(self, centers: Matrix) -> ClusterSums:
        ranking = SparseRanking(centers)
        first, *rest = self._rows.map(lambda blocks: _assign(blocks, ranking))
        return ClusterSums.of_all([first, *rest]) if rest else first


def _assign(blocks: Iterator[Block], ranking: SparseRanking) -> ClusterSums:
    k = ranking.centers.shape[0]
    cost = 0.0
    weights = np.zeros(k)
    sums = _BufferedSums(csr_array(ranking.centers.shape))
    for whole in blocks:
        for block in whole.pieces(k):
            x = stored_as(block.x, dense=False).astype(float)  # A copy, which outlives the block.
            labels, distances = ranking.nearest(x)
            cost += block.weights @ distances
            weights += np.bincount(labels, block.weights, k)
            sums.add(x, labels, block.weights.copy())
    return ClusterSums(cost, weights, sums.total())


class _BufferedSums:
    """The sums so far, and rows that wait to join them."""

    def __init__(self, sums: Matrix) -> None:
        self._restart(sums)

    def add(self, x: Matrix, labels: np.ndarray, weights: np.ndarray) -> None:
        self._parts.append((x, labels, weights))
        self._room -= x.nnz + len(labels)
        if self._room < 0:
            self._restart(self.total())

    def total(self) -> Matrix:
        x, labels, weights = zip(*self._parts, strict=True)
        return sum_by_label(
            stack(x), np.concatenate(labels), np.concatenate(weights), len(labels[0])
        )

    def _restart(self, sums: Matrix) -> None:
        k = sums.shape[0]
        self._parts = [(sums, np.arange(k), np.ones(k))]
        self._room = max(_BUFFERED_VALUES, sums.nnz)
