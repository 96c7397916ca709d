"""The records that a stage of ranks puts out, which their first byte tells apart.

A note is a pickled (name, value) for the driver, as Spark's own results are. A batch is an Arrow
stream of rows that stay on the executors. A piece is a part of a large result.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.serializers import CPickleSerializer
from pyspark.sql import Column, functions

from flintml.formats.batches import STREAM, read_stream

NOTE = b"\x80"  # how every pickle begins
BATCH = STREAM
PIECE = b"R"  # No checkpoint begins so either.


def note(name: str, value: Any) -> bytes:
    """The record that brings a named value to the driver."""
    return CPickleSerializer().dumps((name, value))


def read_notes(records: Iterable[bytes]) -> dict[str, Any]:
    """Decode the notes that tasks sent to the driver, by name."""
    return dict(CPickleSerializer().loads(bytes(record)) for record in records)


def is_kind(kind: bytes) -> Column:
    """Whether the record in the column "value" is a ``NOTE``, a ``BATCH`` or a ``PIECE``."""
    return functions.substring("value", 1, 1) == functions.lit(bytearray(kind))


def unpack_batches(names: list[str]) -> Callable[..., Iterator[pa.RecordBatch]]:
    """A function for ``mapInArrow`` that turns a column of Arrow streams into their rows."""

    def unpack(chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for chunk in chunks:
            for record in filter(lambda record: record.is_valid, chunk.column(0)):
                yield pa.record_batch(read_stream(record.as_buffer()).columns, names=names)

    return unpack
