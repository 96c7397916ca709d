"""The passes on the CPU: BLAS on cache-sized blocks, and Numba."""

from collections.abc import Iterable

import numpy as np

from flintml.compute.block import Block
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu.columns import sum_columns
from flintml.compute.cpu.shard import HostShard, LentShard
from flintml.compute.cpu.trees.grove import HostGrove
from flintml.compute.device import Device
from flintml.compute.grove import Table
from flintml.compute.memory import Memory
from flintml.compute.shard import KeptBlocks


class Cpu(Device):
    name = "cpu"

    def __init__(self, threads: int = 1, memory: Memory | None = None) -> None:
        self.threads = threads
        self.memory = memory or Memory()

    def hold(self, blocks: Iterable[Block]) -> HostShard:
        return HostShard(blocks, self.threads, self.memory)

    def borrow(self, blocks: KeptBlocks) -> LentShard:
        return LentShard(blocks, blocks[0].width, self.threads, self.memory)

    def sum_columns(self, blocks: Iterable[Block], covariance: bool) -> ColumnSums:
        return sum_columns(blocks, covariance, self.threads)

    def plant(self, table: Table) -> HostGrove:
        return HostGrove(table, self.threads)

    def to_host(self, sums: np.ndarray) -> np.ndarray:
        return sums
