"""Reads a task's named inputs, which come one after another with an empty record between."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from flintml.comm.base import AbortedError
from flintml.comm.control.rank import RankSession
from flintml.compute.block import Block
from flintml.compute.memory import Memory
from flintml.compute.memory.blocks import size_of
from flintml.errors import InvalidDataError
from flintml.spark.data.block_format import RowSpec, is_stream, read_stream
from flintml.spark.data.validation import BlockValidator, unequal_widths

# An input without a spec is an earlier job's rows.
Specs = Mapping[str, RowSpec | None]

_SEAL = b"."
_HELD_ROWS = "The rows of a neighbor estimator"


def from_spark(packed: Iterable[bytes], member: RankSession, sealed: bool) -> Iterator[bytes]:
    packed, whole = iter(packed), not sealed
    while True:
        try:
            with member.pulse.awaiting("rows from Spark"):
                data = next(packed, None)
        except (EOFError, OSError):
            data, whole = None, False
        member.line.raise_if_aborted()
        if data is None:
            break
        if data == _SEAL:
            whole = True
        else:
            yield data
    if not whole:
        raise AbortedError("Spark stopped sending this task's rows")


class InputReader:
    def __init__(self, specs: Specs) -> None:
        self._specs = specs
        self.rows = 0
        self.num_features = 0

    @property
    def spec(self) -> RowSpec:
        """The one that errors about all inputs speak of."""
        return next(filter(None, self._specs.values()), RowSpec("features"))

    def read(self, packed: Iterable[bytes]) -> Iterator[tuple[str, Block | pa.RecordBatch]]:
        packed = iter(packed)
        for name, spec in self._specs.items():
            records = itertools.takewhile(len, packed)
            pieces = self._blocks(name, spec, records) if spec else _batches(records)
            for piece in pieces:
                self.rows += len(piece)
                yield name, piece

    def _blocks(self, name: str, spec: RowSpec, records: Iterable[bytes]) -> Iterator[Block]:
        ingest = BlockValidator(spec)
        try:
            for block in ingest.read(records):
                self.num_features = self.num_features or block.num_features
                yield block
        except InvalidDataError as error:
            if len(self._specs) > 1:
                error.args = (f"In the {name}: {error}",)
            raise
        if self.num_features and ingest.num_features not in (0, self.num_features):
            raise unequal_widths(spec, self.num_features, ingest.num_features)
        self.num_features = self.num_features or ingest.num_features


def hold_all(specs: Specs, pieces: Iterator[tuple[str, Any]], memory: Memory) -> dict[str, list]:
    """Past a binding limit it only counts, to say how much is needed."""
    rows: dict[str, list] = {name: [] for name in specs}
    size = 0
    for name, piece in pieces:
        size += _bytes_of(piece)
        if memory.allows(size):
            rows[name].append(piece)
    memory.require(size, _HELD_ROWS)
    return rows


def require_room(rows: dict[str, list], memory: Memory) -> None:
    """Check what ``hold_all`` returned against another budget."""
    memory.require(sum(map(_bytes_of, itertools.chain(*rows.values()))), _HELD_ROWS)


def _bytes_of(piece: Block | pa.RecordBatch) -> int:
    if isinstance(piece, Block):
        return size_of(piece) + (0 if piece.ids is None else piece.ids.nbytes)
    return piece.nbytes


def _batches(records: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
    return filter(len, map(read_stream, filter(is_stream, records)))
