"""Brings a large result to the driver in pieces. One task's output could not hold it.

The pieces hold only the raw bytes of its arrays. They go straight to the coordinator or, where that
is out of reach, through executors' disks. The rest is a pickle, and so comes through Spark alone.
"""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark import cloudpickle

from flintml.comm import auth, wire
from flintml.comm.control.config import RendezvousInfo
from flintml.comm.deadline import Deadline
from flintml.errors import CollectiveTimeoutError, RankFailedError

if TYPE_CHECKING:  # A Connect client may have none.
    from pyspark import SparkContext

PIECE = b"R"  # how one begins, and no checkpoint
_HEADER = struct.Struct("<cqq")  # then where it starts, and the bytes in all pieces
_PIECE_BYTES = 16 << 20
_ALIGNMENT = 64


def result_limit(sc: SparkContext, wanted: int) -> int:
    """At most ``wanted`` bytes, and well within what Spark lets one job return."""
    assert sc._jvm is not None
    setting = sc._conf.get("spark.driver.maxResultSize") or "1g"
    allowed = sc._jvm.org.apache.spark.network.util.JavaUtils.byteStringAsBytes(setting)
    return min(wanted, allowed // 2) if allowed else wanted


def piece_bytes(sc: SparkContext) -> int:
    """A result of up to this size is not cut."""
    return result_limit(sc, _PIECE_BYTES)


@dataclass(frozen=True)
class ResultManifest:
    """Stands for the result."""

    rest: bytes  # all but its arrays
    sizes: list[int]
    digest: bytes


class ChunkedResult:
    """A result's arrays, which are not copied."""

    def __init__(self, result: Any, piece_bytes: int) -> None:
        arrays: list[pickle.PickleBuffer] = []
        self._rest = cloudpickle.dumps(result, protocol=5, buffer_callback=arrays.append)
        self._parts = [array.raw() for array in arrays]
        self._sizes = [part.nbytes for part in self._parts]
        self._piece_bytes = piece_bytes
        self.is_large = sum(self._sizes) > piece_bytes

    def receipt(self) -> ResultManifest:
        digest = hashlib.sha256()
        for part in self._parts:
            digest.update(part)
        return ResultManifest(self._rest, self._sizes, digest.digest())

    def pieces(self) -> Iterator[bytes]:
        total, start, held = sum(map(_padded, self._sizes)), 0, bytearray()
        for part in self._parts:
            for rest in (part, memoryview(bytes(-len(part) % _ALIGNMENT))):
                while rest:
                    room = self._piece_bytes - len(held)
                    held += rest[:room]
                    rest = rest[room:]
                    if len(held) == self._piece_bytes or start + len(held) == total:
                        yield _HEADER.pack(PIECE, start, total) + held
                        start, held = start + len(held), bytearray()


def send(pieces: Iterable[bytes], invitation: RendezvousInfo) -> None:
    """On the channel that checkpoints take. If it fails, the driver finds pieces missing."""
    with contextlib.suppress(OSError, CollectiveTimeoutError):
        for piece in pieces:
            deadline = Deadline(invitation.terms.timeout, "to send the model")
            with auth.dial(invitation.coordinator, invitation.secret, deadline) as sock:
                wire.send_message(sock, {"type": "checkpoint"}, deadline)
                wire.send_bulk(sock, piece, deadline)
                with contextlib.suppress(ConnectionResetError):  # It hangs up once it has it.
                    wire.receive_bytes(sock, 1, deadline)


class ResultAssembler:
    def __init__(self) -> None:
        self.pieces = 0
        self._bytes = np.empty(0, np.uint8)
        self._lack: MemoryError | None = None

    def add(self, piece: bytes | memoryview) -> None:
        _, start, total = _HEADER.unpack_from(piece)
        try:
            if len(self._bytes) != total:
                self._bytes = np.zeros(total, np.uint8)
        except MemoryError:
            self._lack = MemoryError(f"The driver's Python has no room for a {total:,}-byte model.")
            return
        data = np.frombuffer(piece, np.uint8, offset=_HEADER.size)
        self._bytes[start : start + len(data)] = data
        self.pieces += 1

    def open(self, receipt: ResultManifest) -> Any:
        if self._lack is not None:
            raise self._lack
        parts, start, digest = [], 0, hashlib.sha256()
        for size in receipt.sizes:
            parts.append(self._bytes.data[start : start + size])
            digest.update(parts[-1])
            start += _padded(size)
        if digest.digest() != receipt.digest:
            raise RankFailedError("Part of the model did not reach the driver, in phase leave.")
        return pickle.loads(receipt.rest, buffers=parts)


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
