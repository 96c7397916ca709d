"""A rank's rows: on the GPU as far as they fit, and streamed from the host or its disk beyond."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from flintml.comm import liveness
from flintml.compute.block import Block
from flintml.compute.cuda.blocks import CudaBlock, stream
from flintml.compute.cuda.budget import Budget
from flintml.compute.cuda.gpu import Gpu
from flintml.compute.memory.blocks import BlockStore


class CudaRows:
    """A rank's blocks, resident on the GPU or streamed to it in each pass.

    ``note`` sees each block once, on the GPU.
    """

    def __init__(
        self, gpu: Gpu, budget: Budget, blocks: Iterable[Block], note: Callable[[CudaBlock], None]
    ) -> None:
        self.resident: list[CudaBlock] = []
        self._on_host = BlockStore(budget.host)
        self._gpu = gpu
        self._block_bytes = budget.block_bytes
        self._has_room = True
        blocks = iter(blocks)
        for block in stream(gpu, self._while_there_is_room(blocks), self._block_bytes):
            self.resident.append(block.copy(gpu))
            self._has_room = budget.allows(self._block_bytes)
            note(block)
        for block in stream(gpu, self._kept_on_host(blocks), self._block_bytes):
            note(block)

    def __iter__(self) -> Iterator[CudaBlock]:
        """A streamed block lasts until the next is asked for."""
        streamed = stream(self._gpu, self._on_host, self._block_bytes)
        return liveness.current.get().stepping(itertools.chain(self.resident, streamed))

    def _while_there_is_room(self, blocks: Iterator[Block]) -> Iterator[Block]:
        while self._has_room and (block := next(blocks, None)) is not None:
            yield block

    def _kept_on_host(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            self._on_host.append(block, to_come=blocks)
            yield block
