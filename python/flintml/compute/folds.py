"""A rank's rows, held once and sorted into folds, so that models can be fitted to any of those."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from flintml.comm import liveness
from flintml.compute.block import Block
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu.shard import ShardView
from flintml.compute.device import Device
from flintml.compute.matrices import form_of, stack_blocks
from flintml.compute.memory.blocks import BlockStore
from flintml.compute.shard import Shard


class Folds:
    """A rank's rows, held once and sorted into ``count`` folds.

    Takes at least one block, each with its rows' folds. A fold may have no rows on this rank.
    """

    def __init__(
        self, blocks: Iterable[tuple[Block, np.ndarray]], count: int, device: Device
    ) -> None:
        self.count = count
        self.device = device
        self.rows = np.zeros(count, np.int64)  # of each fold, on this rank
        self._store = BlockStore(device.memory)
        self._numbers: list[list[int]] = [[] for _ in range(count)]
        # Pieces wait until they fill a block again, or Python would take longer than the kernels.
        waiting: list[list[Block]] = [[] for _ in range(count)]
        for block, folds in blocks:
            self.num_features = block.num_features
            for fold, pieces in enumerate(waiting):
                if len(rows := np.flatnonzero(folds == fold)):
                    if pieces and form_of(pieces[0]) != form_of(block):
                        self._keep(fold, pieces)
                    pieces.append(block[rows])
                    if sum(map(len, pieces)) + len(rows) // 2 >= len(block):
                        self._keep(fold, pieces)
        for fold, pieces in enumerate(waiting):
            if pieces:
                self._keep(fold, pieces)

    def blocks(self, folds: Iterable[int]) -> Iterator[Block]:
        """Yield these folds' blocks on the host, in the same order every time."""
        return liveness.current.get().stepping(self.select(folds))

    def shard(self, folds: Iterable[int]) -> Shard:
        """Make a shard of these folds.

        It copies nothing on the CPU. A GPU gets the rows anew, so drop one before the next.
        """
        blocks = self.select(folds)
        return self.device.borrow(blocks) if len(blocks) else ShardView(blocks, self.num_features)

    def sum_columns(self, folds: Sequence[int], covariance: bool) -> ColumnSums:
        if not self.rows[list(folds)].any():
            return ColumnSums.empty(self.num_features, covariance)
        return self.device.sum_columns(self.blocks(folds), covariance)

    def select(self, folds: Iterable[int]) -> "_Selection":
        """Return these folds' blocks, with each fold's rows in the order in which they came."""
        return _Selection(self._store, sorted(n for fold in folds for n in self._numbers[fold]))

    def _keep(self, fold: int, pieces: list[Block]) -> None:
        """Store ``pieces`` as one block, and empty that list."""
        block = stack_blocks(pieces)
        pieces.clear()
        self._numbers[fold].append(len(self._store))
        self._store.append(block)
        self.rows[fold] += len(block)


class _Selection(Sequence[Block]):
    def __init__(self, store: BlockStore, numbers: list[int]) -> None:
        self._store = store
        self._numbers = numbers
        self.lengths = [store.lengths[number] for number in numbers]

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, place: Any) -> Any:
        return self._store[self._numbers[place]]
