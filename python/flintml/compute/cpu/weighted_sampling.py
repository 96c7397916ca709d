"""Weighted sampling of rows on the CPU."""

from collections.abc import Callable, Iterator

import numpy as np

from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.cpu.hashing import RowHasher, mix
from flintml.compute.cpu.nearest import Assignment
from flintml.compute.cpu.nearest.sparse import SparseRanking
from flintml.compute.matrices import stored_as
from flintml.compute.weighted_sampling import CountMinSketch, Sample, SampleRequest


def count_copies(blocks: Iterator[Block], hasher: RowHasher) -> np.ndarray:
    """Return the counts of a ``CountMinSketch`` of these rows."""
    counts = np.zeros(CountMinSketch.TABLES * CountMinSketch.BUCKETS, np.int64)
    for block in blocks:
        np.add.at(counts, CountMinSketch.slots(hasher(block.x)).ravel(), 1)
    return counts


def sample_weighted(
    blocks: Iterator[Block], num_features: int, hasher: RowHasher, request: SampleRequest
) -> Sample:
    """Give each row its exponential key, and return the rows with the smallest."""
    distances = None if request.away_from is None else _distances_to(request.away_from)

    def below(block: Block, threshold: float) -> Sample:
        hashes = hasher(block.x)
        rates = request.copies.estimate(hashes)
        if distances is not None:
            rates *= np.maximum(distances(block), 1e-300)
        uniform = ((mix(hashes ^ request.salt) >> np.uint64(12)) + 0.5) / 2**52
        keys = -np.log(uniform) / rates
        found = np.flatnonzero(keys < threshold)
        return Sample(keys[found], hashes[found], found)

    def take(block: Block, rows: np.ndarray) -> Matrix:
        return block.x[rows]

    centers = 1 if request.away_from is None else request.away_from.shape[0]
    return request.run(
        (p for block in blocks for p in block.pieces(centers)), num_features, below, take
    )


def _distances_to(centers: Matrix) -> Callable[[Block], np.ndarray]:
    if is_dense(centers):
        assignment = Assignment(centers)
        return lambda block: assignment.add(block.x, block.weights)[1]
    ranking = SparseRanking(centers)
    return lambda block: ranking.nearest(stored_as(block.x, dense=False))[1]
