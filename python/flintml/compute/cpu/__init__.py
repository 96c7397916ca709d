"""The passes on the CPU: BLAS on cache-sized blocks, and Numba."""

from collections.abc import Iterable

import numpy as np

from flintml.compute.binned_shard import BinnedData
from flintml.compute.block import Block
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu.columns import sum_columns
from flintml.compute.cpu.shard import CpuShard, ShardView
from flintml.compute.cpu.trees.binned_shard import CpuBinnedShard
from flintml.compute.device import Device
from flintml.compute.memory import Memory
from flintml.compute.shard import KeptBlocks


class Cpu(Device):
    """The device that keeps rows in host memory, and works on them with ``threads`` threads."""

    name = "cpu"

    def __init__(self, threads: int = 1, memory: Memory | None = None) -> None:
        self.threads = threads
        self.memory = memory or Memory()

    def hold(self, blocks: Iterable[Block]) -> CpuShard:
        return CpuShard(blocks, self.threads, self.memory)

    def borrow(self, blocks: KeptBlocks) -> ShardView:
        return ShardView(blocks, blocks[0].num_features, self.threads, self.memory)

    def sum_columns(self, blocks: Iterable[Block], covariance: bool) -> ColumnSums:
        return sum_columns(blocks, covariance, self.threads)

    def load_binned(self, data: BinnedData) -> CpuBinnedShard:
        return CpuBinnedShard(data, self.threads)

    def to_host(self, sums: np.ndarray) -> np.ndarray:
        return sums
