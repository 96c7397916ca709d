"""Where a rank keeps its rows and does its arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from types import TracebackType

import numpy as np

from flintml.compute.binned_shard import BinnedData, InMemoryBinnedShard
from flintml.compute.block import Block
from flintml.compute.columns import ColumnSums
from flintml.compute.memory import Memory
from flintml.compute.shard import KeptBlocks, Shard, Sums


class Device(AbstractContextManager, ABC):
    """A CPU or a GPU, which holds a rank's rows and runs the passes over them.

    Enter it on the thread that does the work. Its methods take at least one block.
    """

    name: str
    memory: Memory  # the host's
    threads = 1  # for the work that stays on the host

    @abstractmethod
    def hold(self, blocks: Iterable[Block]) -> Shard:
        """Keep the rows, for many passes."""

    def borrow(self, blocks: KeptBlocks) -> Shard:
        """Keep the rows as ``hold`` does, but without a copy if the device needs none."""
        return self.hold(blocks)

    @abstractmethod
    def sum_columns(self, blocks: Iterable[Block], covariance: bool) -> ColumnSums:
        """Sum the rows' columns in one pass, and keep no row."""

    @abstractmethod
    def load_binned(self, data: BinnedData) -> InMemoryBinnedShard:
        """Keep binned rows, to grow trees on."""

    @abstractmethod
    def to_host(self, sums: Sums) -> np.ndarray:
        """Bring sums that no other rank adds to onto the host."""

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        """Give back the device's memory, and the disk."""
        self.memory.close()
