"""A rank's rows, as the stages that have been fitted so far leave them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from flintml.comm import liveness
from flintml.comm.base import Communicator
from flintml.compute.block import Matrix
from flintml.compute.memory import Memory
from flintml.errors import InvalidDataError
from flintml.preprocessing.attributes import attributes_after
from flintml.preprocessing.plan import Attributes, FeaturePlan, blaming
from flintml.preprocessing.store import BatchStore
from flintml.serving.arrow import as_text, batch_of, rows_of
from flintml.serving.stages.base import FittedStage, Stage
from flintml.serving.stages.catalog import stage_of
from flintml.serving.table import Rows

_DENSE_VALUES = 1 << 20  # at a time, from a stage that makes sparse vectors dense


class Table:
    """The columns that a pipeline still needs.

    A stage is applied once, in the first pass after it was added. ``check`` is called for each
    batch, and raises if the job has ended.
    """

    def __init__(
        self,
        plan: FeaturePlan,
        batches: Iterable[pa.RecordBatch],
        memory: Memory,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.plan = plan
        self.memory = memory
        self.fitted: list[FittedStage] = []
        self._check = check
        self._types: dict = dict(plan.types)
        self._widths: dict[str, int] = {}  # of the vector columns that stages have read
        self._pending: list[Stage] = []
        self._max_rows = 1 << 62
        self._store = BatchStore(memory)
        for batch in liveness.current.get().stepping(batches):
            self._store.append(batch)

    def add(self, fitted: FittedStage) -> None:
        """Add the next step's model."""
        fitted = dataclasses.replace(fitted, spark_version=self.plan.spark_version)
        with blaming(fitted.name):
            self._pending.append(stage_of(fitted))
        self.fitted.append(fitted)
        self._max_rows = min(self._max_rows, max(1, _DENSE_VALUES // _dense_width(fitted)))

    def attributes(self, name: str) -> Attributes:
        """A column's metadata. A vector's is right only once a row has been through all stages."""
        return attributes_after(self.plan, self.fitted, self._widths).get(name, Attributes())

    def scan(self) -> Iterator[Rows]:
        """Yield the rows that the next step learns from. It must be read to its end."""
        if self._pending:
            passing = self._storing(self.drain())
        else:
            passing = (rows_of(batch, self._types) for batch in self._stepping(self._store))
        for rows in passing:
            if self.plan.training is not None:
                rows.skip(rows.numbers(self.plan.training) == 0)
            if len(rows):
                yield rows

    def scan_vectors(self, name: str, comm: Communicator) -> tuple[int, Iterator[Matrix]]:
        """The size of all ranks' vectors in a column, and a scan of this rank's."""
        matrices = (rows.vectors(name) for rows in self.scan())
        first = list(itertools.islice(matrices, 1))
        width = int(comm.allreduce(np.array(first[0].shape[1] if first else 0), "max"))
        if not width:
            raise InvalidDataError(f"Column {name!r} has no value in any row that reaches it.")
        return width, (_of_width(x, width, name) for x in itertools.chain(first, matrices))

    def drain(self) -> Iterator[Rows]:
        """Take out all the rows that no stage skips."""
        stages, self._pending = self._pending, []
        store, self._store = self._store, BatchStore(self.memory)
        types = self._types
        for batch in self._stepping(store.drain()):
            for start in range(0, len(batch), self._max_rows):
                rows = rows_of(batch.slice(start, self._max_rows), types)
                for stage in stages:
                    self._apply(stage, rows)
                self._types = rows.types
                if len(rows):
                    yield rows

    def _apply(self, stage: Stage, rows: Rows) -> None:
        with blaming(stage.name), np.errstate(all="ignore"):
            stage.apply(rows)
        for name in stage.inputs if len(rows) else ():
            if (column := rows.column(name)).ndim == 2:
                self._widths[name] = column.shape[1]

    def _storing(self, passing: Iterator[Rows]) -> Iterator[Rows]:
        plan = self.plan
        read = [name for step in plan.steps[len(self.fitted) :] for name in step.inputs]
        needed = dict.fromkeys([*read, *map(as_text, read), *plan.wanted])
        for rows in passing:
            self._store.append(batch_of(rows, list(filter(rows.has, needed))))
            yield rows

    def _stepping(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in liveness.current.get().stepping(batches):
            self._check()
            yield batch


def _dense_width(stage: FittedStage) -> int:
    """The size of a stage's vectors if it makes sparse ones dense, and otherwise 1."""
    centers = stage.params.get("withMean") or stage.params.get("withCentering")
    if centers or stage.name == "MinMaxScalerModel":
        return len(next(iter(stage.data.values())))
    return stage.params.get("k", 1)


def _of_width(x: Matrix, width: int, name: str) -> Matrix:
    if x.shape[1] != width:
        raise InvalidDataError(
            f"Column {name!r} holds vectors of {x.shape[1]} and of {width} values. "
            "Give all rows the same length."
        )
    return x
