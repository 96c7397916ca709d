"""Columns of strings, which stay in Arrow's form, and conversions of Arrow's arrays."""

import re
from itertools import pairwise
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
        if not pa.types.is_list(self.array.type):
            return np.array(self.array.to_pylist(), object)
        values, starts = flattened(self.array)
        terms, places = encoded(values)
        tokens = np.array([*terms.to_pylist(), None], object)[places].tolist()
        lists = np.fromiter((tokens[a:b] for a, b in pairwise(starts)), object, len(self.array))
        lists[nulls_of(self.array)] = None
        return lists


def as_text(name: str) -> str:
    """The name of the column that holds another one's values as Spark casts them to strings."""
    return f"__flintml_text_{name.replace('`', '')}"


def from_numpy(values: np.ndarray, nulls: np.ndarray | None = None) -> pa.Array:
    """Numbers or booleans as an Arrow array. ``pa.array`` would import pandas."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    valid = _bits(~nulls) if nulls is not None and nulls.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, data])


def from_bytes(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Strings from their UTF-8, and where each starts. The last offset is the end."""
    buffers = [None, from_numpy(offsets).cast(pa.int32()).buffers()[1], pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def bytes_of(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of ``from_bytes``."""
    if not len(strings):
        return np.empty(0, np.uint8), np.zeros(1, np.int32)
    _, starts, data = strings.buffers()
    offsets = np.frombuffer(starts, np.int32, len(strings) + 1, 4 * strings.offset)
    return np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def from_strings(strings: list[str]) -> pa.Array:
    data = np.frombuffer("".join(strings).encode(), np.uint8)
    offsets = np.append(0, np.fromiter(map(len, strings), int, len(strings)).cumsum())
    if offsets[-1] < len(data):  # from characters to bytes
        offsets = np.flatnonzero(np.append(data & 0xC0 != 0x80, True))[offsets]
    return from_bytes(data, offsets)


def to_numpy(array: pa.Array, fill: float = 0) -> np.ndarray:
    """Numbers or booleans, with ``fill`` for a null. ``Array.to_numpy`` would import pandas."""
    data = array.buffers()[1] or b""
    if pa.types.is_boolean(array.type):
        values = _flags(data, array)
    else:
        values = np.frombuffer(data, str(array.type), array.offset + len(array))[array.offset :]
    return (
        np.where(nulls_of(array), values.dtype.type(fill), values) if array.null_count else values
    )


def nulls_of(array: pa.Array) -> np.ndarray:
    return ~_flags(array.buffers()[0], array) if array.null_count else np.zeros(len(array), bool)


def lists_of(values: pa.Array, starts: np.ndarray, nulls: np.ndarray | None = None) -> pa.ListArray:
    mask = from_numpy(nulls) if nulls is not None and nulls.any() else None
    return pa.ListArray.from_arrays(from_numpy(starts).cast(pa.int32()), values, mask=mask)


def flattened(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values of all lists, and where each list starts. The last start is the end."""
    starts = np.zeros(len(lists) + 1, np.int64)
    np.cumsum(to_numpy(lists.value_lengths()), dtype=int, out=starts[1:])
    return lists.flatten(), starts


def encoded(strings: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Terms, and each string's place among them. A null's place is one past the last.

    If the strings came encoded, a term may be repeated or unused.
    """
    found = strings.dictionary_encode()
    return found.dictionary, to_numpy(found.indices, fill=len(found.dictionary))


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
        texts = array.cast(pa.binary()).to_pylist()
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


def _flags(bits: pa.Buffer, array: pa.Array) -> np.ndarray:
    count = array.offset + len(array)
    flags = np.unpackbits(np.frombuffer(bits, np.uint8), count=count, bitorder="little")
    return flags[array.offset :].view(bool)
