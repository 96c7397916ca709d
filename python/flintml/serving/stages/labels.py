"""Finds a value among a StringIndexer's labels, which are the text that Spark cast values to.

A value that is not text finds the label that spells it. That survives what pandas does to a
column, such as making floats of integers, or timestamps of dates.
"""

import contextlib
import datetime
import functools
import re
from collections.abc import Hashable
from decimal import Decimal
from itertools import repeat
from numbers import Real
from typing import Any

import numpy as np

from flintml.errors import InvalidDataError
from flintml.serving import cells
from flintml.serving.column_types import how_to_give
from flintml.serving.strings import decode
from flintml.serving.text.lookup import TermIndex

_NUMBER = re.compile(r"\s*[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?|Infinity)\s*")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?")
_JAVA_DOUBLE = re.compile(r"-?((0|[1-9]\d*)\.\d+(E-?\d+)?|Infinity)|NaN")
_PADDED = re.compile(r"\s|\+|-?0\d|.*\s$")  # No number is written so: it is a code, such as 007.
_AS_TEXT = "Give the column as text, spelt as it was for the fit."


class _AmbiguousError(Exception):
    """Raised for a value that could mean several labels. The message says what to do."""


class Labels:
    """One column's labels, looked up by value."""

    def __init__(self, name: str, texts: list[str]) -> None:
        self.texts, self._name = texts, name
        self.index = TermIndex(texts)
        self._by_text: dict[Any, int] = self.index.by_term
        self._by_text.pop(None, None)  # pyspark's from_arrays_of_labels pads lists with nulls.

    # The other tables are slow to build, and a column of text never needs them.
    @functools.cached_property
    def with_unknown(self) -> list[str]:
        return [*self.texts, "__unknown"]

    @functools.cached_property
    def _by_value(self) -> dict[Hashable, list[str]]:
        found: dict[Hashable, list[str]] = {}
        for text in self._by_text:
            if (value := _value_of(text)) is not None:
                found.setdefault(value, []).append(text)
        return found

    @functools.cached_property
    def _has_moments(self) -> bool:
        return any(isinstance(value, datetime.date) for value in self._by_value)

    @functools.cached_property
    def _doubles(self) -> dict[bytes, int]:
        return self._by_bits(np.float64)

    @functools.cached_property
    def _floats(self) -> dict[bytes, int]:
        return self._by_bits(np.float32)

    def _by_bits(self, dtype: type) -> dict[bytes, int]:
        """Java's digits are not always Python's, so these go by the number that they stand for."""
        with np.errstate(over="ignore"):
            labels = self._by_text.items()
            return {dtype(t).tobytes(): n for t, n in labels if _JAVA_DOUBLE.fullmatch(t)}

    def __contains__(self, text: str) -> bool:
        return text in self._by_text

    def indices(self, values: np.ndarray, kind: str | None) -> np.ndarray:
        """Each value's index, or -1 if it is None or unseen. ``kind`` is the type, if known."""
        if values.dtype != object:
            # By their bits, since -0.0 and 0.0 are two labels.
            keys = values.view(f"u{values.itemsize}") if values.dtype.kind == "f" else values
            distinct, which = np.unique(keys, return_inverse=True)
            found = [self._index(value, kind) for value in distinct.view(values.dtype)]
            return np.array(found, float)[which]
        try:
            indices = np.fromiter(map(self._by_text.get, values, repeat(-1)), float, len(values))
        except TypeError:
            raise InvalidDataError(f"Column {self._name!r} holds vectors. Give labels.") from None
        index: Any = functools.cache(lambda value, *_: self._index(value, kind))
        others = values[unknown := indices < 0]
        # Equal values may be other labels: True and 1, or -0.0 and 0.0.
        indices[unknown] = [index(value, type(value), value or str(value)) for value in others]
        return indices

    def _index(self, value: Any, kind: str | None) -> int:
        if value is None:
            return -1
        if isinstance(value, str | bytes):
            text = decode(value) if isinstance(value, bytes) else value
            return self._by_text.get(text, -1)
        if cells.is_vector(value):
            raise InvalidDataError(f"Column {self._name!r} holds vectors. Give labels.")
        try:
            if isinstance(value, bool | np.bool_):
                named = self._spelling(str(value).lower())
                return named if named >= 0 else self._number(int(value), kind)
            if isinstance(value, Real | Decimal) and not isinstance(value, np.timedelta64):
                return self._number(value, kind)
            return self._other(value)
        except _AmbiguousError as error:
            raise InvalidDataError(f"Column {self._name!r} holds {value}, {error}") from None

    def _number(self, value: Any, kind: str | None) -> int:
        if kind == "float":
            return self._floats.get(np.float32(_widened(value)).tobytes(), -1)
        if kind == "double" or (kind is None and len(self._doubles) == len(self._by_text)):
            return self._double(value, known=kind is not None)
        if value != value:
            return -1
        if isinstance(value, float | np.floating) and abs(np.spacing(value)) > 1:
            raise _AmbiguousError(
                "which is too large for a float to keep its last digits. Give the column as "
                "integers, such as pandas' Int64, or as text."
            )
        exact = int(value) if isinstance(value, int | np.integer) else Decimal(str(value))
        found = self._spelling(exact)
        if found < 0 and exact in (0, 1):  # As NumPy holds booleans that stand beside numbers.
            return self._spelling(str(bool(exact)).lower())
        return found

    def _double(self, value: Any, known: bool) -> int:
        wide = np.float64(_widened(value))
        if (found := self._doubles.get(wide.tobytes(), -1)) >= 0:
            return found
        as_float = self._floats.get(np.float32(wide).tobytes(), -1)
        if isinstance(value, np.float32):  # By its text, so that 0.1 is 0.1.
            return self._doubles.get(np.float64(str(value)).tobytes(), -1 if known else as_float)
        if not known and as_float >= 0 and float(np.float32(wide)) == wide:
            raise _AmbiguousError(
                f"which is the label {self.texts[as_float]!r} if the column was of floats, and "
                f"unseen if of doubles. {how_to_give(self._name, 'float')}."
            )
        return -1

    def _other(self, value: Any) -> int:
        if value != value:
            return -1
        if (found := self._by_text.get(str(value), -1)) >= 0 and not _is_moment(value):
            return found
        if _is_moment(value) and self._has_moments:
            moment = np.datetime64(value, "us").item()
            return self._spelling(moment)
        example = next(iter(self._by_text), "")
        raise _AmbiguousError(f"but its labels are text such as {example!r}. {_AS_TEXT}")

    def _spelling(self, value: Hashable) -> int:
        if not (texts := self._by_value.get(value)):
            return -1
        if len(texts) > 1 or _PADDED.match(texts[0]):
            labels = " or ".join(map(repr, texts[:3]))
            raise _AmbiguousError(f"which may or may not be the label {labels}. {_AS_TEXT}")
        return self._by_text[texts[0]]


def _value_of(text: str) -> Hashable:
    """The number or moment that a label spells, a boolean in lower case, or None."""
    if _NUMBER.fullmatch(text):
        return Decimal(text)
    if _MOMENT.fullmatch(text):
        with contextlib.suppress(ValueError):
            return np.datetime64(text, "us").item()
    return text.lower() if text.lower() in ("true", "false") else None


def _is_moment(value: Any) -> bool:
    """Whether a value is a date or time without a zone, since the labels' own is not known."""
    return isinstance(value, datetime.date | np.datetime64) and not getattr(value, "tzinfo", None)


def _widened(value: Any) -> float:
    return float(value) if value == value else np.nan  # Every NaN is one label.
