"""Brings a large result to the driver in pieces. One task's output could not hold it.

The pieces hold only the raw bytes of its arrays. They go straight to the coordinator or, where that
is out of reach, through executors' disks. The rest is a pickle, and so comes through Spark alone.
"""

import contextlib
import hashlib
import pickle
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyspark import cloudpickle
from pyspark.sql import Column, DataFrame, functions

from flintml.comm import auth, wire
from flintml.comm.control.config import RendezvousInfo
from flintml.comm.deadline import Deadline
from flintml.errors import CollectiveTimeoutError, RankFailedError
from flintml.formats.batches import write_stream
from flintml.spark.data.records import PIECE, note
from flintml.spark.resources.memory import parse_size
from flintml.spark.worker.task import RankResult

FETCH_BYTES = 128 << 20  # that one query brings to the driver

_HEADER = struct.Struct("<cqq")  # PIECE, where the piece starts, and the bytes in all pieces
_PIECE_BYTES = 16 << 20
_ALIGNMENT = 64


def result_limit(setting: Callable[[str], str | None], wanted: int) -> int:
    """At most ``wanted`` bytes, and well within what Spark lets one job return.

    ``setting`` looks up one of Spark's settings.
    """
    text = (setting("spark.driver.maxResultSize") or "1g").strip()
    allowed = int(text) if text.isdecimal() else parse_size(text)
    return min(wanted, allowed // 2) if allowed else wanted


def piece_bytes(setting: Callable[[str], str | None]) -> int:
    """The size of a piece. A result of up to this size is not cut."""
    return result_limit(setting, _PIECE_BYTES)


def fetch(
    table: DataFrame, position: Column, setting: Callable[[str], str | None]
) -> Iterator[bytes]:
    """Bring a stored table's column "value" to the driver, in the order of ``position``.

    No query returns more than Spark allows, unless one value does.
    """
    limit = result_limit(setting, FETCH_BYTES)
    table = table.select(position.alias("position"), "value")
    sizes = sorted(table.select("position", functions.length("value")).collect())
    first = held = 0
    for last, (end, size) in enumerate(sizes):
        held += size
        if last == len(sizes) - 1 or held + sizes[last + 1][1] > limit:
            wanted = table.where(functions.col("position").between(sizes[first][0], end))
            yield from (row.value for row in sorted(wanted.collect()))
            first = last + 1
            held = 0


def records_of(
    output: RankResult | None, piece_bytes: int, send_to: RendezvousInfo | None = None
) -> Iterator[bytes]:
    """A rank's output as its task's records: its batches, and from rank 0 the note "root".

    The pieces of a large result are sent to the coordinator ``send_to``, or else are records too.
    """
    if output is None:
        return
    yield from map(write_stream, output.batches)
    if output.rank != 0:
        return
    result = output.result
    if (chunked := ChunkedResult(result, piece_bytes)).is_large:
        if send_to is None:
            yield from chunked.pieces()
        else:
            _send(chunked.pieces(), send_to)
        result = chunked.manifest()
    yield note("root", replace(output, result=result, batches=()))


def with_whole_result(root: RankResult, pieces: Iterable[bytes]) -> RankResult:
    """Rank 0's output, with its result put together if it was cut. Only then are pieces read."""
    if not isinstance(root.result, ResultManifest):
        return root
    assembler = ResultAssembler()
    for piece in pieces:
        assembler.add(piece)
    return replace(root, result=assembler.open(root.result))


@dataclass(frozen=True)
class ResultManifest:
    """What comes through Spark in place of a large result, to put its pieces together."""

    rest: bytes  # all but its arrays
    sizes: list[int]
    digest: bytes


class ChunkedResult:
    """A result whose arrays can be cut into pieces, without being copied first."""

    def __init__(self, result: Any, piece_bytes: int) -> None:
        arrays: list[pickle.PickleBuffer] = []
        self._rest = cloudpickle.dumps(result, protocol=5, buffer_callback=arrays.append)
        self._parts = [array.raw() for array in arrays]
        self._sizes = [part.nbytes for part in self._parts]
        self._piece_bytes = piece_bytes
        self.is_large = sum(self._sizes) > piece_bytes

    def manifest(self) -> ResultManifest:
        digest = hashlib.sha256()
        for part in self._parts:
            digest.update(part)
        return ResultManifest(self._rest, self._sizes, digest.digest())

    def pieces(self) -> Iterator[bytes]:
        total = sum(map(_padded, self._sizes))
        start = 0
        held = bytearray()
        for part in self._parts:
            for rest in (part, memoryview(bytes(-len(part) % _ALIGNMENT))):
                while rest:
                    room = self._piece_bytes - len(held)
                    held += rest[:room]
                    rest = rest[room:]
                    if len(held) == self._piece_bytes or start + len(held) == total:
                        yield _HEADER.pack(PIECE, start, total) + held
                        start += len(held)
                        held = bytearray()


def _send(pieces: Iterable[bytes], rendezvous: RendezvousInfo) -> None:
    """Send pieces as checkpoints are sent. If that fails, the driver finds pieces missing."""
    with contextlib.suppress(OSError, CollectiveTimeoutError):
        for piece in pieces:
            deadline = Deadline(rendezvous.config.timeout, "to send the model")
            with auth.dial(rendezvous.coordinator, rendezvous.secret, deadline) as sock:
                wire.send_message(sock, {"type": "checkpoint"}, deadline)
                wire.send_bulk(sock, piece, deadline)
                with contextlib.suppress(ConnectionResetError):  # It hangs up once it has it.
                    wire.receive_bytes(sock, 1, deadline)


class ResultAssembler:
    """Puts a large result together on the driver, and checks it against its manifest."""

    def __init__(self) -> None:
        self.pieces = 0
        self._bytes = np.empty(0, np.uint8)
        self._memory_error: MemoryError | None = None

    def add(self, piece: bytes | memoryview) -> None:
        _, start, total = _HEADER.unpack_from(piece)
        try:
            if len(self._bytes) != total:
                self._bytes = np.zeros(total, np.uint8)
        except MemoryError:
            self._memory_error = MemoryError(
                f"The driver's Python has no room for a {total:,}-byte model."
            )
            return
        data = np.frombuffer(piece, np.uint8, offset=_HEADER.size)
        self._bytes[start : start + len(data)] = data
        self.pieces += 1

    def open(self, manifest: ResultManifest) -> Any:
        if self._memory_error is not None:
            raise self._memory_error
        parts = []
        start = 0
        digest = hashlib.sha256()
        for size in manifest.sizes:
            parts.append(self._bytes.data[start : start + size])
            digest.update(parts[-1])
            start += _padded(size)
        if digest.digest() != manifest.digest:
            raise RankFailedError("Part of the model did not reach the driver, in phase leave.")
        return pickle.loads(manifest.rest, buffers=parts)


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
