"""Reads a task's named inputs, which come one after another with an empty record between."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from flintml.compute.block import Block
from flintml.errors import InvalidDataError
from flintml.spark.ingest import Ingest, unequal_widths
from flintml.spark.packed import RowSpec, is_stream, read_stream

# An input without a spec is an earlier job's rows.
Specs = Mapping[str, RowSpec | None]


class Intake:
    def __init__(self, specs: Specs) -> None:
        self._specs = specs
        self.rows = 0
        self.width = 0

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
        ingest = Ingest(spec)
        try:
            yield from ingest.read(records)
        except InvalidDataError as error:
            if len(self._specs) > 1:
                error.args = (f"In the {name}: {error}",)
            raise
        if self.width and ingest.width not in (0, self.width):
            raise unequal_widths(spec, self.width, ingest.width)
        self.width = self.width or ingest.width


def _batches(records: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
    return filter(len, map(read_stream, filter(is_stream, records)))
