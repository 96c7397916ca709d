"""Encrypts a file that is written and read at any offsets, with a key that stays in memory."""

import bisect
import itertools
import secrets
import threading
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

_BLOCK_BYTES = 16
_STEP_BYTES = 1 << 18  # stays in the CPU's cache


class _Extent(NamedTuple):
    """Bytes that one write left in the file."""

    start: int
    stop: int
    nonce: int


class FileCipher:
    """AES-256 in counter mode. Each write has its own nonce, so no key stream is used twice.

    Threads may use it at once, on different parts of the file.
    """

    def __init__(self) -> None:
        self._key = algorithms.AES(secrets.token_bytes(32))
        self._nonces = itertools.count()
        self._extents: list[_Extent] = []  # in order, and without overlaps
        self._lock = threading.Lock()

    def encrypt(self, offset: int, data: memoryview) -> Iterator[memoryview]:
        """The pieces to write in place of ``data``."""
        with self._lock:
            new = _Extent(offset, offset + len(data), next(self._nonces))
            place = self._overlapping(new.start, new.stop)
            old = self._extents[place]
            before = [e._replace(stop=new.start) for e in old[:1] if e.start < new.start]
            after = [e._replace(start=new.stop) for e in old[-1:] if e.stop > new.stop]
            self._extents[place] = [*before, new, *after]
        stream = self._stream(new.nonce, offset)
        return (memoryview(stream.update(step)) for step in _steps(data))

    def decrypt(self, offset: int, data: memoryview) -> None:
        """Decrypt in place what was read from that offset."""
        with self._lock:
            extents = self._extents[self._overlapping(offset, offset + len(data))]
        for extent in extents:
            start = max(extent.start, offset)
            stream = self._stream(extent.nonce, start)
            for step in _steps(data[start - offset : extent.stop - offset]):
                step[:] = stream.update(step)

    def _overlapping(self, start: int, stop: int) -> slice:
        first = bisect.bisect_right(self._extents, start, key=attrgetter("stop"))
        return slice(first, bisect.bisect_left(self._extents, stop, key=attrgetter("start")))

    def _stream(self, nonce: int, offset: int) -> CipherContext:
        block, skipped = divmod(offset, _BLOCK_BYTES)
        counter = (nonce << 64 | block).to_bytes(_BLOCK_BYTES, "big")
        stream = Cipher(self._key, modes.CTR(counter)).encryptor()
        stream.update(bytes(skipped))
        return stream


def _steps(data: memoryview) -> Iterator[memoryview]:
    return (data[at : at + _STEP_BYTES] for at in range(0, len(data), _STEP_BYTES))
