"""Arrow batches in the order in which they came: in memory while the budget lasts, or on disk."""

import mmap
from collections import deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flintml.compute.memory import Memory
from flintml.compute.memory.arrays import InMemory, OnDisk, StoredArray
from flintml.formats.batches import read_stream, write_stream


class BatchStore:
    """A queue of batches that leaves half of the budget to the work that is done on them."""

    def __init__(self, memory: Memory) -> None:
        self.held = 0
        self.size = 0  # of all batches, in bytes
        self._memory = memory
        self._disks = memory.open_disks()
        self._items: deque[StoredArray] = deque()
        memory.holders.add(self)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(_batch_in, self._items)

    def append(self, batch: pa.RecordBatch) -> None:
        data = np.frombuffer(write_stream(batch), np.uint8)
        size, memory = len(data), self._memory
        item: StoredArray
        if size <= memory.free - memory.limit.size // 2:
            # A map of its own, so that the system gets it back as soon as it is drained.
            item = InMemory(np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8))
            self.held += size
        else:
            item = OnDisk.allot(memory, self._disks, size, data.dtype)
        item.write(0, data)
        self._items.append(item)
        self.size += size

    def drain(self) -> Iterator[pa.RecordBatch]:
        """Take the batches out, and free their room on the way."""
        while self._items:
            item = self._items.popleft()
            self.size -= len(item)
            self.held -= len(item) if isinstance(item, InMemory) else 0
            yield _batch_in(item)
        self._disks.close()


def _batch_in(item: StoredArray) -> pa.RecordBatch:
    return read_stream(pa.py_buffer(item.read()))
