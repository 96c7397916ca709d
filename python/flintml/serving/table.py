"""The rows on their way through a model's stages, as columns that are read only when asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from flintml.compute.block import Matrix, is_dense
from flintml.compute.matrices import stack, stored_as
from flintml.errors import InvalidDataError
from flintml.serving import cells, column_types
from flintml.serving.column_types import how_to_give, key_of
from flintml.serving.strings import StringColumn, as_text, from_cells

# Says which of a column's vectors Spark would hold as sparse ones. Few pipelines need to ask.
Storage = Callable[["Rows"], np.ndarray]


@dataclass(frozen=True)
class AddedColumn:
    """A column that a stage made. A null is NaN in ``values``, and marked in ``nulls``."""

    name: str
    values: Any
    nulls: np.ndarray | None = None
    labels: list[str] | None = None  # what its indices stand for
    storage: Storage | None = None  # None if all are dense

    def take(self, rows: np.ndarray) -> "AddedColumn":
        nulls = None if self.nulls is None else self.nulls[rows]
        return replace(self, values=self.values[rows], nulls=nulls)


class Rows:
    """The given columns, and those that stages have added.

    A column is a 1-D array or a Series, or else a matrix, which holds a vector for each row.
    """

    def __init__(
        self,
        given: Mapping[str, Any],
        count: int,
        types: Mapping[str, str] | None = None,
        prefers_sparse: bool = False,
        numbered: bool = True,
    ) -> None:
        self.prefers_sparse = prefers_sparse  # even for narrow vectors, which pays for many rows
        self.given = given
        self.added: dict[str, AddedColumn] = {}  # by key_of the name, as are the types
        self.types: dict[str, str | None] = dict(types or {})
        self.kept: np.ndarray = np.arange(count)  # the positions that no stage has skipped
        self._count = count
        self._numbered = numbered  # whether a row's position would mean anything to the user

    def __len__(self) -> int:
        return len(self.kept)

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def add(self, name: str, values: Any, kind: str | None = None, **facts: Any) -> None:
        """Add a column. As in Spark, it replaces one whose name differs only in case."""
        if not name:
            return
        if name in self.given or any(name == column.name for column in self.added.values()):
            raise InvalidDataError(f"Column {name!r} already exists. Drop it first.")
        kind = kind or ("double" if values.ndim == 1 else "vector")
        self.put(AddedColumn(name, values, **facts), kind)

    def put(self, column: AddedColumn, kind: str | None) -> None:
        self.added[key_of(column.name)] = column
        self.added.pop(key_of(as_text(column.name)), None)  # It spells the replaced values.
        self.types[key_of(column.name)] = kind or self.type_of(column.name)

    def skip(self, unwanted: np.ndarray) -> None:
        if unwanted.any():
            wanted = np.flatnonzero(~unwanted)
            self.kept = self.kept[wanted]
            self.added = {key: column.take(wanted) for key, column in self.added.items()}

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

    def type_of(self, name: str) -> str | None:
        """A column's type in Spark, if that is known."""
        return self.types.get(key_of(name))

    def labels(self, name: str) -> list[str] | None:
        return made.labels if (made := self.added.get(key_of(name))) else None

    def holds_vectors(self, name: str) -> bool:
        column, kind = self.column(name), self.type_of(name)
        if column.ndim == 2:  # A lone column of numbers may come as a matrix too.
            return column.shape[1] != 1 or kind is None or column_types.is_vector(kind)
        if column_types.is_vector(kind):
            return True
        return column.dtype.kind == "O" and any(map(cells.is_vector, self.values(name)))

    def values(self, name: str) -> np.ndarray:
        """A column's value for each row, of any type. A missing one is None, NaN or NaT."""
        column = self.column(name)
        if column.ndim == 2 and column.shape[1] == 1:
            column = stored_as(column, dense=True)[:, 0]
        if column.ndim == 2:
            raise InvalidDataError(f"Column {name!r} holds vectors. Give one value for each row.")
        return cells.plain_values(column)

    def numbers(self, name: str) -> np.ndarray:
        """A column in float64, with NaN for a null."""
        column = self.column(name)
        if hasattr(column.dtype, "numpy_dtype") and column.dtype.kind in "biuf":  # for speed
            values = column.to_numpy(float, na_value=np.nan)
        else:
            values = cells.as_floats(self.values(name), name)
        return values.astype(np.float32).astype(float) if self.type_of(name) == "float" else values

    def text_column(self, name: str) -> str:
        """The column of Spark's casts of this one to strings, or else this one."""
        return as_text(name) if key_of(as_text(name)) in self.added else name

    def texts(self, name: str) -> pa.Array:
        """A column of strings, or the strings that Spark cast a column to."""
        return self._strings(self.text_column(name), listed=False)

    def tokens(self, name: str) -> pa.ListArray:
        """A column of lists of strings. The strings may be dictionary-encoded."""
        return self._strings(name, listed=True)

    def tells_null_from_nan(self, name: str) -> bool:
        """Whether a column tells a null from NaN. pandas and NumPy often write NaN for both."""
        column = self.column(name)
        nullable = np.ma.isMaskedArray(column) or hasattr(column.dtype, "numpy_dtype")
        return nullable or column.dtype.kind == "O" or key_of(name) in self.added

    def may_be_integers(self, name: str) -> bool:
        """Whether a column's type is unknown, and no value rules out a type of integers."""
        if self.type_of(name) or self.values(name).dtype == np.float32:
            return False
        return not (np.abs(np.modf(self.numbers(name))[0]) > 0).any()

    def nulls(self, name: str, nans: np.ndarray, matters: bool = False) -> np.ndarray:
        """Which of the rows that read as NaN are null to Spark, and not NaN.

        It ``matters`` if the two have different results, and neither is an error.
        """
        if not nans.any():
            return nans
        if made := self.added.get(key_of(name)):
            return np.zeros_like(nans) if made.nulls is None else made.nulls
        if self.type_of(name) not in (None, "float", "double"):  # No other type has a NaN.
            return nans
        nulls = nans.copy()
        nulls[nans] = [value is None for value in self.values(name)[nans]]
        if matters and self.may_be_integers(name):
            remedy = "Among integers that is a null, which Spark treats otherwise. "
            self.refuse(nans & ~nulls, name, "holds NaN", remedy + how_to_give(name, "double"))
        return nulls

    def vectors(self, name: str) -> Matrix:
        x, missing = self.vectors_or_nan(name)
        self.refuse(missing, name, "has no vector", "Filter out or impute those rows")
        return x

    def vectors_or_nan(self, name: str) -> tuple[Matrix, np.ndarray]:
        """A float64 array or CSR, and which rows have no vector. In an array, those are NaN."""
        column = self.column(name)
        if column.ndim == 2 and not is_dense(column) and key_of(name) in self.added:
            column.sort_indices()  # It needs none of the checks of a user's matrix.
            x, missing = column, self._null_vectors(name)
        elif column.ndim == 2:
            x, missing = cells.as_matrix(column, name), self._null_vectors(name)
        else:
            x, missing = self._stacked(name)
        if self.type_of(name) == "array<float>":
            x = x.astype(np.float32).astype(float)
        return x, missing

    def vector_sizes(self, name: str) -> np.ndarray:
        """The size of each row's vector, or -1 for a row that has none."""
        if (column := self.column(name)).ndim == 2:
            return np.where(self._null_vectors(name), -1, column.shape[1])
        return np.array([-1 if x is None else x.shape[1] for x in self._each_vector(name)], int)

    def sparse_in_spark(self, name: str) -> np.ndarray:
        """Which rows Spark would hold as sparse vectors, however they are stored here."""
        if made := self.added.get(key_of(name)):
            return made.storage(self) if made.storage else np.zeros(len(self), bool)
        if (column := self.column(name)).ndim == 2:
            return np.full(len(self), not is_dense(column))
        return np.array([cells.is_sparse_vector(cell) for cell in column], bool)

    def refuse(self, bad: np.ndarray, name: str, fault: str, remedy: str) -> None:
        if bad.any():
            count = f" (the first of {bad.sum():,})" if bad.sum() > 1 else ""
            where = f" in row {self.kept[bad.argmax()]:,}{count}" if self._numbered else ""
            raise InvalidDataError(f"Column {name!r} {(fault + where).rstrip(',')}. {remedy}.")

    def _strings(self, name: str, listed: bool) -> pa.Array:
        column = self.column(name)
        if isinstance(column, StringColumn) and pa.types.is_list(column.array.type) == listed:
            return column.array
        if listed and column.ndim == 2 and is_dense(column):
            return from_cells(column, name, listed)
        return from_cells(self.values(name), name, listed)

    def _null_vectors(self, name: str) -> np.ndarray:
        made = self.added.get(key_of(name))
        return np.zeros(len(self), bool) if made is None or made.nulls is None else made.nulls

    def _each_vector(self, name: str) -> list[Matrix | None]:
        found = []
        for cell in self.values(name):
            if not cells.is_vector(cell) and cell is not None and cell == cell:
                shown = cell.item() if isinstance(cell, np.generic) else cell
                raise InvalidDataError(
                    f"Column {name!r} holds {shown!r}. Give a vector of numbers for each row."
                )
            found.append(cells.one_row(cell, name) if cells.is_vector(cell) else None)
        return found

    def _stacked(self, name: str) -> tuple[Matrix, np.ndarray]:
        parts = self._each_vector(name)
        if len(widths := sorted({x.shape[1] for x in parts if x is not None})) > 1:
            raise InvalidDataError(
                f"Column {name!r} holds vectors of {widths[0]} and of {widths[-1]} values. "
                "Give all rows the same length."
            )
        num_features = widths[0] if widths else column_types.vector_size(self.type_of(name)) or 0
        blank = np.full((1, num_features), np.nan)
        x = stack([blank if x is None else x for x in parts] or [blank[:0]])
        return cells.as_matrix(x, name), np.array([x is None for x in parts], bool)

    def _find(self, name: str) -> Any:
        """Look up a column as Spark does: in any case, with backticks, or as a struct's field."""
        if made := self.added.get(key_of(name)):
            return made.values
        if name in self.given:
            return self.remaining(self.given[name])
        if len(name) > 2 and name[0] == name[-1] == "`":
            return self._find(name[1:-1].replace("``", "`"))
        alike = [other for other in self.given if str(other).lower() == name.lower()]
        if len(alike) == 1 and isinstance(alike[0], str):
            return self._find(alike[0])
        parent, _, field = name.rpartition(".")
        if parent and (structs := self._find(parent)) is not None and structs.dtype.kind == "O":
            found = [
                cell.asDict() if hasattr(cell, "asDict") else cell for cell in self.values(parent)
            ]
            if all(cell is None or (isinstance(cell, dict) and field in cell) for cell in found):
                return cells.objects([cell and cell[field] for cell in found])
        return None
