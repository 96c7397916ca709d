"""A shard on the host."""

from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from flintml.compute.block import Block, Matrix
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu import racing
from flintml.compute.cpu.columns import add_blocks, sum_columns
from flintml.compute.cpu.hashing import RowHasher
from flintml.compute.cpu.linear import HostLinearPasses
from flintml.compute.cpu.lloyd import HostLloydPass
from flintml.compute.cpu.rows import HostRows
from flintml.compute.cpu.scatter import scatter_times
from flintml.compute.cpu.sparse_lloyd import HostSparseLloyd
from flintml.compute.losses import Loss
from flintml.compute.memory import Memory
from flintml.compute.memory.blocks import BlockStore
from flintml.compute.racing import Entrants, Heat, fastest
from flintml.compute.shard import KeptBlocks, Shard

_SAMPLED_BLOCKS = 16


class HostShard(HostRows, Shard):
    def __init__(
        self, blocks: Iterable[Block], threads: int = 1, memory: Memory | None = None
    ) -> None:
        self.fingerprint = 0
        self._hasher = RowHasher()
        super().__init__(map(self._note, blocks), threads, memory)

    def labels(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        return ((block.labels, block.w) for block in self.blocks())

    def sample_rows(self, stride: int) -> Iterator[Matrix]:
        step = min(stride, len(self._blocks) // _SAMPLED_BLOCKS + 1)  # Each may be read from disk.
        blocks = (self._blocks[n].x for n in range(0, len(self._blocks), step))
        return (x if stride == step else x[:: stride // step] for x in blocks)

    def sum_columns(self, covariance: bool = False) -> ColumnSums:
        if not self.rows:
            return ColumnSums.of_nothing(self.width, covariance)
        if covariance:
            return sum_columns(self.blocks(), covariance, self._threads)
        total = ColumnSums(next(self.blocks()), covariance=False)
        return total.absorb(self.map(lambda blocks: add_blocks(total.blank(), blocks)))

    def linear_passes(self, loss: Loss, origin: np.ndarray) -> HostLinearPasses:
        return HostLinearPasses(self, loss, origin)

    def lloyd_pass(self, repeated: bool) -> HostLloydPass:
        return HostLloydPass(self, repeated)

    def sparse_lloyd(self) -> HostSparseLloyd:
        return HostSparseLloyd(self)

    def scatter_times(self, origin: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.sum(lambda blocks: scatter_times(blocks, origin, vectors))

    def count_copies(self) -> np.ndarray:
        return self.sum(lambda blocks: racing.count_copies(blocks, self._hasher))

    def race(self, heat: Heat) -> Entrants:
        shares = self.map(lambda blocks: racing.race(blocks, self.width, self._hasher, heat))
        return fastest(shares, heat.places)

    def _note(self, block: Block) -> Block:
        self.fingerprint += int(self._hasher.with_scalars(block).sum())
        return block


class LentShard(HostShard):
    """Reads blocks where they lie. There may be none, and it has no fingerprint."""

    def __init__(
        self, blocks: KeptBlocks, width: int, threads: int = 1, memory: Memory | None = None
    ) -> None:
        self.memory, self._hasher = memory or Memory(), RowHasher()
        self.rows, self.width, self.fingerprint = sum(blocks.lengths), width, 0
        self._blocks = cast(BlockStore, blocks)
        self._threads = max(1, min(threads, len(blocks)))
