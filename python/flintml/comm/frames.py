"""The format of a collective's arrays on a socket."""

import struct
from collections.abc import Iterator

import numpy as np

from flintml.comm import wire
from flintml.comm.base import MismatchError
from flintml.comm.memory import as_bytes
from flintml.comm.recorder import Call

# The call's sequence number, operation, type and elements, and the bytes that follow.
HEADER = struct.Struct("<q24s8sqq")
# Before each array in an allgather: its rank and its length. Its size keeps every type aligned.
LABEL = struct.Struct("<qq")
_JOINED_BYTES = 64 << 10  # Up to here a copy costs less than a second packet.


def pack_header(call: Call, size: int) -> bytes:
    """Encode a frame's header: which call it belongs to, and its size."""
    operation = call.operation.encode()
    dtype = call.dtype.encode()
    return HEADER.pack(call.sequence, operation, dtype, call.elements, size)


def outgoing(call: Call, array: np.ndarray) -> list[memoryview]:
    """The buffers that make up one message: a header, and the array."""
    header = pack_header(call, array.nbytes)
    if array.nbytes <= _JOINED_BYTES:
        return [memoryview(header + array.tobytes())]
    return [memoryview(header), as_bytes(array).data]


class Incoming:
    """A message that fills ``into``, or else holds any multiple of ``unit`` bytes.

    Fill the buffers in order, and then read ``array``. ``me`` and ``peer`` are names for errors.
    """

    def __init__(self, call: Call, into: np.ndarray | None, unit: int, me: int, peer: int) -> None:
        self.array: np.ndarray
        self._call = call
        self._into = into
        self._unit = unit
        self._me = me
        self._peer = peer

    def buffers(self) -> Iterator[memoryview]:
        header = bytearray(HEADER.size)
        yield memoryview(header)
        size = self._announced(header)
        into = self._into
        if into is not None and size == into.nbytes:
            self.array = into
            yield into.data.cast("B") if size else memoryview(b"")
        elif into is None and (size == 0 or (0 < self._unit <= size and size % self._unit == 0)):
            # Only the peer knows how much comes, so memory grows as it arrives.
            data = bytearray()
            for length in wire.chunk_sizes(size):
                yield memoryview(chunk := bytearray(length))
                data += chunk
            self.array = np.frombuffer(data, np.uint8)
        else:
            due = f"rows of {self._unit:,}" if into is None else f"{into.nbytes:,}"
            raise MismatchError(
                f"Rank {self._peer} announced {size:,} bytes in {self._call}, "
                f"where rank {self._me} expected {due}."
            )

    def _announced(self, header: bytearray) -> int:
        sequence, *names, elements, size = HEADER.unpack(header)
        if header != pack_header(self._call, size):
            operation, dtype = (name.rstrip(b"\0").decode(errors="replace") for name in names)
            theirs = Call(sequence, operation, dtype, elements)
            raise MismatchError(
                f"Rank {self._me} is in {self._call}, rank {self._peer} in {theirs}."
            )
        return size


def label(rank: int, array: np.ndarray) -> np.ndarray:
    """The array as bytes that can be told apart again, once all ranks' lie end to end."""
    record = np.zeros(LABEL.size + _padded(array.nbytes), np.uint8)
    LABEL.pack_into(record.data, 0, rank, len(array))
    np.ndarray(array.shape, array.dtype, record, LABEL.size)[...] = array
    return record


def unlabel(records: np.ndarray, like: np.ndarray) -> list[np.ndarray]:
    """Views of the arrays, in rank order."""
    arrays = {}
    at = 0
    while at < len(records):
        rank, length = LABEL.unpack_from(records.data, at)
        arrays[rank] = np.ndarray((length, *like.shape[1:]), like.dtype, records, at + LABEL.size)
        at += LABEL.size + _padded(arrays[rank].nbytes)
    return [arrays[rank] for rank in range(len(arrays))]


def _padded(size: int) -> int:
    return size + -size % LABEL.size
