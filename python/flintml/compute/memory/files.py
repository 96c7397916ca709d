"""Files without a name. The system frees them with their process, however that ends."""

import contextlib
import mmap
import os
import random
import shutil
import tempfile
import weakref
from collections.abc import Sequence

import numpy as np

from flintml.compute.memory.cipher import FileCipher

_ALIGNMENT = 64
_SPARE_BYTES = 64 << 20  # are left on each disk, or the executor would fail before the rank does


class FullDiskError(OSError):
    """No spill folder has room for what must be written."""


class SpillFile:
    """A temporary file without a name, which holds arrays at given offsets."""

    def __init__(self, folder: str, encrypted: bool = False) -> None:
        self._cipher = FileCipher() if encrypted else None
        self._file = tempfile.TemporaryFile(prefix="flintml-", dir=folder, buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self.size = 0
        # The system then reads further ahead of a pass. Asking for each block measured slower.
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)

    def grow(self, more: int) -> None:
        """Add bytes, which read as zeros until they are written."""
        os.ftruncate(self._file.fileno(), self.size + more)
        self.size += more

    def write(self, offset: int, array: np.ndarray) -> None:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        for rest in self._cipher.encrypt(offset, data) if self._cipher and data else [data]:
            while rest:
                done = os.pwrite(self._file.fileno(), rest, offset)
                rest, offset = rest[done:], offset + done

    def read(self, offset: int, dtype: np.dtype, count: int) -> np.ndarray:
        array = np.empty(count, dtype)
        data = array.view(np.uint8).data
        filled = 0
        while filled < len(data):
            if not (done := os.preadv(self._file.fileno(), [data[filled:]], offset + filled)):
                raise OSError("A spill file is shorter than what was written to it.")
            filled += done
        if self._cipher:
            self._cipher.decrypt(offset, data)
        return array

    def view(self, offset: int, dtype: np.dtype, count: int) -> np.ndarray:
        """Map an array of the file into memory.

        Only the pages that are touched become resident, and only while the array lives. The map is
        private, so the array can be written to, and a full disk is never a SIGBUS. An encrypted
        array is read instead.
        """
        if self._cipher or not count:
            return self.read(offset, dtype, count)
        lead = offset % mmap.ALLOCATIONGRANULARITY
        size = lead + count * dtype.itemsize
        pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset - lead)
        pages.madvise(mmap.MADV_SEQUENTIAL)
        return np.frombuffer(pages, dtype, count, lead)


class Disks:
    """A spill file in each of some folders, used in turn as far as they have room."""

    def __init__(self, folders: Sequence[str], encrypted: bool = False) -> None:
        self._encrypted = encrypted
        self._folders = list(folders)
        self._turn = random.SystemRandom().randrange(len(folders))
        self._files: dict[str, SpillFile] = {}

    @property
    def size(self) -> int:
        return sum(file.size for file in self._files.values())

    def allot(self, size: int) -> tuple[SpillFile, int]:
        """A file, and an offset in it from which that many bytes are the caller's."""
        error: OSError = FullDiskError("no room is left there")
        for _ in self._folders:
            self._turn += 1
            folder = self._folders[self._turn % len(self._folders)]
            try:
                if size <= _room_in(folder):
                    file = self._files.get(folder) or SpillFile(folder, self._encrypted)
                    offset, self._files[folder] = file.size, file
                    file.grow(size + -size % _ALIGNMENT)
                    return file, offset
            except OSError as failure:
                error = failure
        raise error

    def room(self) -> int:
        by_disk = {}
        for folder in self._folders:
            with contextlib.suppress(OSError):
                by_disk[os.stat(folder).st_dev] = _room_in(folder)
        return sum(by_disk.values())

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()


def _room_in(folder: str) -> int:
    return max(shutil.disk_usage(folder).free - _SPARE_BYTES, 0)
