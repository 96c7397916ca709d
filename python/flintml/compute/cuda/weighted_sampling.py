"""The rows' hashes, and their times in a race."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from flintml.compute.cuda.blocks import CudaBlock
from flintml.compute.cuda.gpu import DeviceArray
from flintml.compute.cuda.kernels import WARP, Kernels
from flintml.compute.cuda.nearest import DirectionStore, Search
from flintml.compute.weighted_sampling import CountMinSketch, Sample, SampleRequest

# Each lap is this much longer than all before it, so that few of its rows beat their times.
_FIRST_LAP, _GROWTH = 2048, 16


def add_fingerprint(kernels: Kernels, block: CudaBlock, total: DeviceArray) -> None:
    arguments = block.about(), _hashes(kernels, block), total
    kernels.launch(block.unit("hashing"), "add_fingerprint", block.rows, *arguments)


def count_copies(kernels: Kernels, blocks: Iterable[CudaBlock]) -> DeviceArray:
    counts = kernels.gpu.zeros(CountMinSketch.TABLES * CountMinSketch.BUCKETS, np.int64)
    for block in blocks:
        arguments = _hashes(kernels, block), block.rows, counts
        kernels.launch(block.unit("weighted_sampling"), "count_copies", block.rows, *arguments)
    return counts


class _Lap(NamedTuple):
    block: CudaBlock
    hashes: DeviceArray
    distances: DeviceArray | None
    begin: int
    end: int


def race(
    kernels: Kernels,
    blocks: Iterable[CudaBlock],
    num_features: int,
    store: DirectionStore,
    heat: SampleRequest,
) -> Sample:
    gpu = kernels.gpu
    copies = gpu.upload(heat.copies.counts)
    search = None if heat.away_from is None else Search(kernels, heat.away_from, store)

    def laps() -> Iterator[_Lap]:
        seen = 0
        for block in blocks:
            hashes, distances, begin = (
                _hashes(kernels, block),
                search and search.distances(block),
                0,
            )
            while begin < block.rows:
                end = min(block.rows, begin + max(_FIRST_LAP, _GROWTH * seen))
                yield _Lap(block, hashes, distances, begin, end)
                seen, begin = seen + end - begin, end

    def beating(lap: _Lap, time: float) -> Sample:
        rows = lap.end - lap.begin
        entrants, count = gpu.empty((rows, 3), np.uint64), gpu.zeros(1, np.int64)
        kernels.launch(
            *(lap.block.unit("weighted_sampling"), "race", rows, *lap[1:], heat.salt),
            *(copies, heat.copies.noise, time, entrants, count),
        )
        times, hashes, numbers = gpu.download(entrants[: gpu.download(count)[0]]).T
        return Sample(times.view(float), hashes, numbers.view(np.int64))

    def take(lap: _Lap, rows: np.ndarray) -> np.ndarray:
        taken = gpu.zeros((len(rows), num_features))
        arguments = lap.block.about(), gpu.upload(rows), len(rows), taken
        kernels.launch(
            lap.block.unit("weighted_sampling"), "take_rows", WARP * len(rows), *arguments
        )
        return gpu.download(taken)

    return heat.run(laps(), num_features, beating, take)


def _hashes(kernels: Kernels, block: CudaBlock) -> DeviceArray:
    hashes = kernels.gpu.empty(block.rows, np.uint64)
    kernels.launch(block.unit("hashing"), "hash_rows", WARP * block.rows, block.about(), hashes)
    return hashes
