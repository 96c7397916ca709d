"""The base classes of stages, which add columns to rows, and of what they are built from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Matrix, is_dense
from flintml.formats.metadata import Header, saved_before
from flintml.formats.parquet import Kind, data_rows, only_row
from flintml.predictors.base import check_num_features
from flintml.serving.table import Rows, Storage


class StageSource(ABC):
    """Base class of what a stage is built from: MLlib's class name, params and data."""

    name: str
    params: dict[str, Any]

    @abstractmethod
    def row(self, **kinds: Kind) -> tuple:
        """These columns of the model's only row of data."""

    @abstractmethod
    def saved_before(self, major: int, minor: int) -> bool: ...

    def each(self, one: str, several: str, kind: type = str) -> list[Any]:
        """A param's values, whether the stage reads one column or several."""
        values = self.params[several] if "inputCols" in self.params else [self.params[one]]
        if not (isinstance(values, list) and all(isinstance(value, kind) for value in values)):
            raise ValueError(f"{one} or {several} has a value of the wrong type")
        return values

    def get(self, name: str, *kinds: type) -> Any:
        if not isinstance(value := self.params[name], kinds):
            raise ValueError(f"{name} is {value!r}")
        return value

    def number(self, name: str) -> float:
        return float(self.params[name])  # Spark writes "Inf" and "NaN" as text.

    def handle_invalid(self, *others: str) -> str:
        if (policy := self.params["handleInvalid"]) not in ("error", "keep", "skip", *others):
            raise ValueError(f"handleInvalid is {policy!r}")
        return policy


@dataclass
class FittedStage(StageSource):
    """A stage in memory, with the params and the data that MLlib would save for it."""

    name: str  # MLlib's class, without its package
    params: dict[str, Any]  # with the defaults
    data: dict[str, Any]  # by column, as ``StageFiles.row`` reads them
    spark_version: tuple[int, int] = 4, 1  # whose stage it stands for

    def saved_before(self, major: int, minor: int) -> bool:
        return self.spark_version < (major, minor)

    def row(self, **kinds: Kind) -> tuple:
        return tuple(self.data[column] for column in kinds)


class StageFiles(StageSource):
    """A stage's saved folder."""

    def __init__(self, folder: Path, header: Header) -> None:
        self.fetch = folder.joinpath
        self.metadata = header.metadata
        self.params = header.params
        self.name = header.metadata["class"].rpartition(".")[2]

    def row(self, **kinds: Kind) -> tuple:
        with data_rows(self.fetch, self.metadata, kinds) as rows:
            return only_row(rows)

    def saved_before(self, major: int, minor: int) -> bool:
        return saved_before(self.metadata, major, minor)


class Stage(ABC):
    """Base class of the steps of a local model. Threads may share a stage."""

    inputs: list[str]
    outputs: list[str]

    def __init__(self, saved: StageSource) -> None:
        self.name = saved.name
        self.before_4_1 = saved.saved_before(4, 1)

    @abstractmethod
    def apply(self, rows: Rows) -> None: ...


class ColumnStage(Stage):
    """Base class of the stages that make one output column from each input column."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self.inputs = saved.each("inputCol", "inputCols")
        self.outputs = saved.each("outputCol", "outputCols")
        self._match(self.outputs, "output column")

    def _match(self, values: list[Any], what: str) -> list[Any]:
        if len(values) != len(self.inputs):
            raise ValueError(f"it needs one {what} for each input column")
        return values


def vectors_of(rows: Rows, name: str, num_features: int) -> Matrix:
    if not len(rows):  # No row says how wide they are.
        rows.column(name)
        return np.empty((0, num_features))
    check_num_features(x := rows.vectors(name), num_features, lambda _: f"Column {name!r}")
    return x


def with_nan_rows(x: csr_array, nulls: np.ndarray) -> csr_array:
    return x + csr_array(nulls[:, None]) @ csr_array(np.full((1, x.shape[1]), np.nan))


def always_sparse(rows: Rows) -> np.ndarray:
    return np.ones(len(rows), bool)


def same_storage(source: str) -> Storage:
    return lambda rows: rows.sparse_in_spark(source)


def compresses_to_sparse(nonzeros: Any, size: int, before_4_1: bool) -> Any:
    """Whether ``Vector.compressed`` gives a sparse vector. Spark 4.1 moved the line a little."""
    return 1.5 * nonzeros + (1.5 if before_4_1 else 2) < size


def smaller_storage(name: str, before_4_1: bool) -> Storage:
    """The ``Storage`` of a column whose vectors Spark makes with ``Vector.compressed``."""

    def sparse(rows: Rows) -> np.ndarray:
        x = rows.column(name)
        counts = np.diff(x.indptr) if not is_dense(x) and x.data.all() else (x != 0).sum(axis=1)
        return compresses_to_sparse(counts, x.shape[1], before_4_1)

    return sparse


def handle(policy: str, rows: Rows, bad: np.ndarray, name: str, fault: str) -> None:
    """Raise for invalid rows, or drop them. To keep them is the stage's own work."""
    if policy == "skip":
        rows.skip(bad)
    elif policy == "error":
        remedy = 'Filter out those rows, or give the stage handleInvalid="keep" or "skip"'
        rows.refuse(bad, name, fault, remedy)
