"""Columns of strings and of lists of strings, which stay in Arrow's form between stages."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from flintml.errors import InvalidDataError

_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]?")  # One fault to Java, several to Python.


class StringColumn:
    """An Arrow array of strings or of lists of them, which also reads as an array of objects."""

    ndim = 1
    dtype = np.dtype(object)

    def __init__(self, array: pa.Array) -> None:
        self.array = array

    def __getitem__(self, rows: np.ndarray) -> "StringColumn":
        return StringColumn(self.array.take(from_numpy(rows)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.fromiter(self.array.to_pylist(), object, len(self.array))


def as_text(name: str) -> str:
    """The name of the column that holds another one's values as Spark casts them to strings."""
    return f"__flintml_text_{name.replace('`', '')}"


def from_numpy(values: np.ndarray, nulls: np.ndarray | None = None) -> pa.Array:
    """Numbers or booleans as an Arrow array. ``pa.array`` would import pandas."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    valid = _bits(~nulls) if nulls is not None and nulls.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def to_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def nulls_of(array: pa.Array) -> np.ndarray:
    return to_numpy(array.is_null()) if array.null_count else np.zeros(len(array), bool)


def lists_of(values: pa.Array, starts: np.ndarray, nulls: np.ndarray | None = None) -> pa.ListArray:
    mask = from_numpy(nulls) if nulls is not None and nulls.any() else None
    return pa.ListArray.from_arrays(from_numpy(starts).cast(pa.int32()), values, mask=mask)


def flattened(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values of all lists, and where each list starts. The last start is the end."""
    starts = np.zeros(len(lists) + 1, np.int64)
    lengths = to_numpy(lists.value_lengths())
    np.cumsum(np.nan_to_num(lengths) if lists.null_count else lengths, dtype=int, out=starts[1:])
    return lists.flatten(), starts


def encoded(strings: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Terms, and each string's place among them. A null's place is one past the last.

    If the strings came encoded, a term may be repeated or unused.
    """
    found = strings.dictionary_encode()
    places = to_numpy(found.indices)
    if found.null_count:
        places = np.nan_to_num(places, nan=len(found.dictionary)).astype(np.int32)
    return found.dictionary, places


def decode(text: bytes) -> str:
    """UTF-8 as Java reads it."""
    return _SURROGATE.sub(b"\xff", text).decode(errors="replace")


def well_formed(array: pa.Array) -> pa.Array:
    """Strings or lists of them, with invalid UTF-8 replaced as MLlib's stages see it."""
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        if pa.types.is_list(array.type):
            values, starts = flattened(array)
            return lists_of(well_formed(values), starts, nulls_of(array))
        texts = to_numpy(array.cast(pa.binary()))
        return pa.array([None if text is None else decode(text) for text in texts], pa.string())
    return array


def from_cells(cells: np.ndarray, name: str, listed: bool) -> pa.Array:
    """Python's strings, or lists of them, in Arrow. None and NaN are nulls."""
    what = "a list of strings" if listed else "a string"
    try:
        if listed and any(isinstance(cell, str | bytes) for cell in cells):
            raise TypeError("it holds a string")  # Arrow would make a list of its characters.
        kind = pa.list_(pa.string()) if listed else pa.string()
        return pa.array(cells.tolist(), kind, from_pandas=True)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InvalidDataError(f"Column {name!r} needs {what} in each row ({error}).") from None


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
