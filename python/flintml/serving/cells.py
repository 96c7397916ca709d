"""Reads the many forms in which pandas, NumPy and Python hold a column's values."""

import numbers
import sys
from decimal import Decimal
from typing import Any

import numpy as np
from scipy import sparse

from flintml.compute.block import Matrix, is_dense
from flintml.errors import InvalidDataError
from flintml.formats.parquet import as_row

_NUMBERS = numbers.Real, Decimal, np.bool_, type(None)


def is_frame(rows: Any) -> bool:
    return isinstance(rows, _pandas("DataFrame") or ())


def as_column(values: Any) -> Any:
    if sparse.issparse(values):
        return sparse.csr_array(values)
    if hasattr(values, "iloc") and values.ndim == 1:
        return values
    if not isinstance(values, list | tuple):
        return values if np.ma.isMaskedArray(values) else np.asarray(values)
    return objects(values)  # NumPy would make text of numbers that stand beside text.


def objects(cells: Any) -> np.ndarray:
    return np.fromiter(cells, object, len(cells))


def plain_values(column: Any) -> np.ndarray:
    """A Series or a 1-D array as an array, with None for every kind of null but NaN."""
    if np.ma.is_masked(column):
        cells = objects(column.data)  # astype would make integers of dates, and doubles of floats.
        cells[column.mask] = None
        return cells
    if not isinstance(column.dtype, np.dtype) and (nulls := np.asarray(column.isna())).any():
        present = np.asarray(column[~nulls])  # Beside a null, pandas makes floats of integers.
        cells = np.full(len(column), None)
        cells[~nulls] = present if present.dtype == object else objects(present)
        if column.dtype.na_value is not _pandas("NA"):
            cells[nulls] = np.nan  # It has only one mark for both.
        return cells
    values = np.asarray(column)
    if values.dtype == object:
        na, nat = _pandas("NA"), _pandas("NaT")
        if na is not None and any(value is na or value is nat for value in values):
            return objects([None if value is na or value is nat else value for value in values])
    return values


def _pandas(name: str) -> Any:
    return getattr(sys.modules.get("pandas"), name, None)


def is_sparse_vector(cell: Any) -> bool:
    if isinstance(cell, dict):
        return cell.get("type") == 0
    return sparse.issparse(cell) or hasattr(cell, "indices")


def is_vector(cell: Any) -> bool:
    listed = isinstance(cell, np.ndarray | list | tuple | dict)
    return listed or hasattr(cell, "toArray") or sparse.issparse(cell)


def one_row(cell: Any, name: str) -> Matrix:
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
    return as_matrix(row[None], name)


def as_matrix(x: Matrix, name: str) -> Matrix:
    if is_dense(x):
        x = np.ma.filled(x.astype(float), np.nan) if np.ma.is_masked(x) else x
        if x.dtype == object and any(value is None for value in x.flat):
            raise InvalidDataError(
                f"Column {name!r} holds a None. Filter out or impute those rows."
            )
        return np.ascontiguousarray(as_floats(x, name))
    x = sparse.csr_array((as_floats(x.data, name), x.indices, x.indptr), x.shape)
    try:
        x.check_format()
    except ValueError as error:
        raise InvalidDataError(f"Column {name!r} is no valid sparse matrix: {error}.") from None
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def as_floats(values: np.ndarray, name: str) -> np.ndarray:
    kinds = set() if values.dtype.kind in "biuf" else set(map(type, values.flat))
    # Spark would not take text either, even if it spells a number.
    if others := {kind for kind in kinds if not issubclass(kind, _NUMBERS)}:
        value = next(value for value in values.flat if type(value) in others)
        shown = value.item() if isinstance(value, np.str_) else value
        raise InvalidDataError(f"Column {name!r} holds {shown!r}. Give numbers.")
    return values.astype(float, copy=False)
