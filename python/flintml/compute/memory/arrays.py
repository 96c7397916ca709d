"""Flat arrays that lie in memory while the budget lasts, and on disk after that."""

from collections.abc import Callable, Iterator, MutableMapping

import numpy as np
from numpy.typing import DTypeLike

from flintml.compute.memory import Memory
from flintml.compute.memory.files import Disks, SpillFile

ALL = slice(None)


class InMemory:
    """A stored array that lies in memory."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self.dtype = array.dtype

    def __len__(self) -> int:
        return len(self._array)

    def view(self, part: slice = ALL) -> np.ndarray:
        return self._array[part]

    read = view

    def write(self, start: int, values: np.ndarray) -> None:
        self._array[start : start + len(values)] = values  # NumPy skips a copy onto itself.


class OnDisk:
    """A stored array that lies in a spill file.

    A change to what ``view`` or ``read`` gave lasts only if it is written back.
    """

    def __init__(
        self, memory: Memory, file: SpillFile, offset: int, dtype: np.dtype, count: int
    ) -> None:
        self._memory = memory
        self._file = file
        self._offset = offset
        self._count = count
        self.dtype = dtype

    @classmethod
    def allot(cls, memory: Memory, disks: Disks, count: int, dtype: np.dtype) -> "OnDisk":
        """Take room for a new array, or raise ``NoRoomError``."""
        size = count * dtype.itemsize
        try:
            place = disks.allot(size)
        except OSError as error:
            raise memory.no_disk(size, error) from error
        memory.spilled += size
        return cls(memory, *place, dtype, count)

    def __len__(self) -> int:
        return self._count

    def view(self, part: slice = ALL) -> np.ndarray:
        """Map a part without a copy. Each map has a file descriptor, so keep only a few."""
        return self._file.view(*self._locate(part))

    def read(self, part: slice = ALL) -> np.ndarray:
        return self._file.read(*self._locate(part))

    def write(self, start: int, values: np.ndarray) -> None:
        assert start + len(values) <= self._count
        offset = self._offset + start * self.dtype.itemsize
        try:
            self._file.write(offset, values.astype(self.dtype, copy=False))
        except OSError as error:
            raise self._memory.no_disk(0, error) from error

    def _locate(self, part: slice) -> tuple[int, np.dtype, int]:
        start, stop, _ = part.indices(self._count)
        return self._offset + start * self.dtype.itemsize, self.dtype, stop - start


StoredArray = InMemory | OnDisk


class ArrayStore:
    """Allocates flat arrays in memory while the budget lasts, and on disk after that.

    It leaves ``reserve`` bytes of the budget to others. Keep it for as long as its arrays.
    """

    def __init__(self, memory: Memory, reserve: int) -> None:
        self.held = 0
        self._memory = memory
        self._reserve = reserve
        self._disks = memory.open_disks()
        memory.holders.add(self)

    def empty(self, count: int, dtype: DTypeLike) -> StoredArray:
        dtype = np.dtype(dtype)
        size = count * dtype.itemsize
        if not size or size <= self._memory.free - self._reserve:
            self.held += size
            return InMemory(aligned(count, dtype))
        return OnDisk.allot(self._memory, self._disks, count, dtype)

    def keep(self, array: np.ndarray) -> StoredArray:
        kept = self.empty(len(array), array.dtype)
        kept.write(0, array)
        return kept


class SpillableDict(MutableMapping[str, np.ndarray]):
    """Arrays by name, each in the store for that name. A new value takes the old one's place."""

    def __init__(self, store_for: Callable[[str], ArrayStore]) -> None:
        self._store_for = store_for
        self._items: dict[str, tuple[StoredArray, int]] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        kept, count = self._items[name]
        return kept.view(slice(count))

    def __setitem__(self, name: str, array: np.ndarray) -> None:
        kept, count = self._items.get(name, (None, 0))[0], len(array)
        if kept is None or len(kept) < count or kept.dtype != array.dtype:
            # A store takes nothing back, so what has grown once gets room to grow again.
            room = count if kept is None else count + count // 8
            kept = self._store_for(name).empty(room, array.dtype)
        kept.write(0, array)
        self._items[name] = kept, count

    def __delitem__(self, name: str) -> None:
        del self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def write(self, name: str, start: int, values: np.ndarray) -> None:
        self._items[name][0].write(start, values)


def aligned(count: int, dtype: np.dtype) -> np.ndarray:
    """Allocate an array on a cache line, so that a row spans no more of them than it must."""
    spare = np.empty(count * dtype.itemsize + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][: count * dtype.itemsize].view(dtype)


def slices_of(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
