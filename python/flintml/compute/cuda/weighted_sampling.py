"""The rows' hashes, and weighted sampling of rows, on a GPU."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from flintml.compute.cuda.blocks import CudaBlock
from flintml.compute.cuda.gpu import DeviceArray
from flintml.compute.cuda.kernels import WARP, Kernels
from flintml.compute.cuda.nearest import CudaCenterSearch, DirectionStore
from flintml.compute.weighted_sampling import CountMinSketch, Sample, SampleRequest

# Each segment is this much longer than all before it, so that few of its keys are among the least.
_FIRST_SEGMENT, _GROWTH = 2048, 16


def add_fingerprint(kernels: Kernels, block: CudaBlock, total: DeviceArray) -> None:
    """Add a block's hashes, with its labels and weights, to ``total``."""
    arguments = block.as_struct(), _hashes(kernels, block), total
    kernels.launch(block.module("hashing"), "add_fingerprint", block.rows, *arguments)


def count_copies(kernels: Kernels, blocks: Iterable[CudaBlock]) -> DeviceArray:
    """Return the counts of a ``CountMinSketch`` of these rows."""
    counts = kernels.gpu.zeros(CountMinSketch.TABLES * CountMinSketch.BUCKETS, np.int64)
    for block in blocks:
        arguments = _hashes(kernels, block), block.rows, counts
        kernels.launch(block.module("weighted_sampling"), "count_copies", block.rows, *arguments)
    return counts


class _Segment(NamedTuple):
    block: CudaBlock
    hashes: DeviceArray
    distances: DeviceArray | None
    begin: int
    end: int


def sample_weighted(
    kernels: Kernels,
    blocks: Iterable[CudaBlock],
    num_features: int,
    store: DirectionStore,
    request: SampleRequest,
) -> Sample:
    """Give each row its exponential key, and return the rows with the smallest."""
    gpu = kernels.gpu
    copies = gpu.upload(request.copies.counts)
    search = (
        None if request.away_from is None else CudaCenterSearch(kernels, request.away_from, store)
    )

    def segments() -> Iterator[_Segment]:
        seen = 0
        for block in blocks:
            hashes = _hashes(kernels, block)
            distances = search and search.distances(block)
            begin = 0
            while begin < block.rows:
                end = min(block.rows, begin + max(_FIRST_SEGMENT, _GROWTH * seen))
                yield _Segment(block, hashes, distances, begin, end)
                seen, begin = seen + end - begin, end

    def below(segment: _Segment, threshold: float) -> Sample:
        rows = segment.end - segment.begin
        found, count = gpu.empty((rows, 3), np.uint64), gpu.zeros(1, np.int64)
        module = segment.block.module("weighted_sampling")
        arguments = *segment[1:], request.salt, copies, request.copies.noise, threshold
        kernels.launch(module, "sample_weighted", rows, *arguments, found, count)
        keys, hashes, numbers = gpu.download(found[: gpu.download(count)[0]]).T
        return Sample(keys.view(float), hashes, numbers.view(np.int64))

    def take(segment: _Segment, rows: np.ndarray) -> np.ndarray:
        taken = gpu.zeros((len(rows), num_features))
        arguments = segment.block.as_struct(), gpu.upload(rows), len(rows), taken
        kernels.launch(
            segment.block.module("weighted_sampling"), "take_rows", WARP * len(rows), *arguments
        )
        return gpu.download(taken)

    return request.run(segments(), num_features, below, take)


def _hashes(kernels: Kernels, block: CudaBlock) -> DeviceArray:
    hashes = kernels.gpu.empty(block.rows, np.uint64)
    kernels.launch(
        block.module("hashing"), "hash_rows", WARP * block.rows, block.as_struct(), hashes
    )
    return hashes
