"""The rows on their way through a model's stages, as columns that are read only when asked for."""

import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from flintml.compute.block import Matrix, is_dense
from flintml.compute.matrices import stack, stored_as
from flintml.errors import InvalidDataError
from flintml.local.files.tables import as_row

_NUMBERS = numbers.Real, Decimal, np.bool_


class Rows:
    """A column is a 1-D array or a Series, or else a matrix, which holds a vector for each row."""

    def __init__(self, given: Mapping[str, Any], count: int) -> None:
        self.given = given
        self.added: dict[str, Any] = {}
        self.labels: dict[str, list[str]] = {}  # what the indices in an added column stand for
        self.kept: np.ndarray = np.arange(count)  # the positions that no stage has skipped
        self._count = count

    def __len__(self) -> int:
        return len(self.kept)

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def add(self, name: str, column: Any) -> None:
        if not name:
            return
        if name in self.added or name in self.given:
            raise InvalidDataError(f"Column {name!r} already exists. Drop it first.")
        self.added[name] = column

    def skip(self, unwanted: np.ndarray) -> None:
        if unwanted.any():
            wanted = np.flatnonzero(~unwanted)
            self.kept = self.kept[wanted]
            self.added = {name: column[wanted] for name, column in self.added.items()}

    def remaining(self, given: Any) -> Any:
        return given if len(self) == self._count else getattr(given, "iloc", given)[self.kept]

    def column(self, name: str) -> Any:
        if (column := self._find(name)) is None:
            known = ", ".join(map(repr, list(self.given)[:10])) or "none"
            raise InvalidDataError(
                f"The rows have no column {name!r}. They have {known}. Give the model's "
                "input_columns by name, or only their values as a 2-D array."
            )
        return column

    def holds_vectors(self, name: str) -> bool:
        column = self.column(name)
        if column.ndim == 2 or column.dtype != object:
            return column.ndim == 2
        return any(map(_is_vector, column))

    def values(self, name: str) -> np.ndarray:
        """One for each row, of any type. A missing one is None or NaN."""
        column = self.column(name)
        if column.ndim == 2 and column.shape[1] == 1:
            return stored_as(column, dense=True)[:, 0]
        if column.ndim == 2:
            raise InvalidDataError(f"Column {name!r} holds vectors. Give one value for each row.")
        if hasattr(column, "isna") and (missing := np.asarray(column.isna())).any():
            if column.dtype.kind in "f":
                return column.to_numpy(getattr(column.dtype, "numpy_dtype", None), na_value=np.nan)
            return np.where(missing, None, np.asarray(column.astype(object)))  # type: ignore
        values, na = np.asarray(column), getattr(sys.modules.get("pandas"), "NA", None)
        if values.dtype == object and na is not None and any(value is na for value in values):
            return objects([None if value is na else value for value in values])
        return values

    def numbers(self, name: str) -> np.ndarray:
        """In float64, with NaN for a missing one."""
        return _floats(self.values(name), name)

    def vectors(self, name: str) -> Matrix:
        x, missing = self.vectors_or_nan(name)
        self.refuse(missing, name, "has no vector", "Filter out or impute those rows")
        return x

    def vectors_or_nan(self, name: str) -> tuple[Matrix, np.ndarray]:
        """A float64 array or CSR, and which rows are NaN since they have no vector."""
        column = self.column(name)
        if column.ndim == 2:
            return _matrix(column, name), np.zeros(len(self), bool)
        cells = self.values(name)
        missing = np.array([not _is_vector(cell) for cell in cells], bool)
        if stray := [cell for cell in cells[missing] if cell is not None and cell == cell]:
            raise InvalidDataError(
                f"Column {name!r} holds {stray[0]!r}. Give a vector of numbers for each row."
            )
        parts = [_one_row(cell, name) for cell in cells[~missing]]
        if len(widths := sorted({part.shape[1] for part in parts})) > 1:
            raise InvalidDataError(
                f"Column {name!r} holds vectors of {widths[0]} and of {widths[-1]} values. "
                "Give all rows the same length."
            )
        blank = np.full((1, max(widths, default=0)), np.nan)
        present = iter(parts)
        x = stack([blank if absent else next(present) for absent in missing] or [blank[:0]])
        return _matrix(x, name), missing

    def refuse(self, bad: np.ndarray, name: str, fault: str, remedy: str) -> None:
        if bad.any():
            count = f" (the first of {bad.sum():,})" if bad.sum() > 1 else ""
            row = self.kept[bad.argmax()]
            raise InvalidDataError(f"Column {name!r} {fault} in row {row:,}{count}. {remedy}.")

    def _find(self, name: str) -> Any:
        """As Spark reads a name: in any case, with backticks, or as a struct's field."""
        if name in self.added:
            return self.added[name]
        if name in self.given:
            return self.remaining(self.given[name])
        if len(name) > 2 and name[0] == name[-1] == "`":
            return self._find(name[1:-1].replace("``", "`"))
        alike = [n for n in (*self.added, *self.given) if str(n).lower() == name.lower()]
        if len(alike) == 1 and isinstance(alike[0], str):
            return self._find(alike[0])
        parent, _, field = name.rpartition(".")
        if parent and (structs := self._find(parent)) is not None and structs.dtype == object:
            cells = [cell.asDict() if hasattr(cell, "asDict") else cell for cell in structs]
            if all(cell is None or (isinstance(cell, dict) and field in cell) for cell in cells):
                return objects([cell and cell[field] for cell in cells])
        return None


def is_frame(rows: Any) -> bool:
    return isinstance(rows, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def as_column(values: Any) -> Any:
    if sparse.issparse(values):
        return sparse.csr_array(values)
    if hasattr(values, "iloc") and values.ndim == 1:
        return values
    if not isinstance(values, list | tuple):
        return np.asarray(values.filled(np.nan) if np.ma.is_masked(values) else values)
    return objects(values)  # NumPy would make text of numbers that stand beside text.


def objects(cells: Any) -> np.ndarray:
    return np.fromiter(cells, object, len(cells))


def _is_vector(cell: Any) -> bool:
    listed = isinstance(cell, np.ndarray | list | tuple | dict)
    return listed or hasattr(cell, "toArray") or sparse.issparse(cell)


def _one_row(cell: Any, name: str) -> Matrix:
    try:
        if isinstance(cell, dict):  # As pandas reads a Vector from Spark's Parquet files.
            return as_row(lambda member: int(cell[member]) if member == "size" else cell[member])
        if hasattr(cell, "toArray") and hasattr(cell, "indices"):  # pyspark's SparseVector
            return as_row(lambda member: 0 if member == "type" else getattr(cell, member))
        if sparse.issparse(cell):
            return sparse.csr_array(cell.reshape(1, -1))
        row = cell.toArray() if hasattr(cell, "toArray") else np.asarray(cell)
        if row.ndim != 1:
            raise ValueError(f"its shape is {row.shape}")
    except (ValueError, TypeError, KeyError) as error:
        raise InvalidDataError(f"Column {name!r} holds what is no vector ({error}).") from None
    return _matrix(row[None], name)


def _matrix(x: Matrix, name: str) -> Matrix:
    if is_dense(x):
        if x.dtype == object and any(value is None for value in x.flat):
            raise InvalidDataError(
                f"Column {name!r} holds a None. Filter out or impute those rows."
            )
        return np.ascontiguousarray(_floats(x, name))
    x = sparse.csr_array((_floats(x.data, name), x.indices, x.indptr), x.shape)
    try:
        x.check_format()
    except ValueError as error:
        raise InvalidDataError(f"Column {name!r} is no valid sparse matrix: {error}.") from None
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def _floats(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        for value in values.flat:  # Spark would not take text either, even if it spells a number.
            if not (value is None or isinstance(value, _NUMBERS)):
                shown = value.item() if isinstance(value, np.str_) else value
                raise InvalidDataError(f"Column {name!r} holds {shown!r}. Give numbers.")
    return values.astype(float, copy=False)
