"""The records that a stage of ranks puts out: notes for the driver, and rows.

A note is a pickled (name, value), as Spark's own results are. Rows are Arrow streams.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.serializers import CPickleSerializer
from pyspark.sql import Column, functions

from flintml.spark.data.block_format import read_stream, write_stream
from flintml.spark.worker.task import RankResult

NOTE = b"\x80"  # how every pickle begins, and no Arrow stream


def note(name: str, value: Any) -> bytes:
    return CPickleSerializer().dumps((name, value))


def read_notes(records: Iterable[bytes]) -> dict[str, Any]:
    return dict(CPickleSerializer().loads(bytes(record)) for record in records)


def is_note() -> Column:
    """Of the column "value"."""
    return functions.substring("value", 1, 1) == functions.lit(bytearray(NOTE))


def records_of(outcomes: list[RankResult]) -> Iterator[bytes]:
    for outcome in outcomes:
        yield from map(write_stream, outcome.batches)
        yield note("outcome", dataclasses.replace(outcome, batches=()))


def unpack_batches(names: list[str]) -> Callable[..., Iterator[pa.RecordBatch]]:
    """For ``mapInArrow`` on a column of streams."""

    def unpack(chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for chunk in chunks:
            for record in filter(lambda record: record.is_valid, chunk.column(0)):
                yield pa.record_batch(read_stream(record.as_buffer()).columns, names=names)

    return unpack
