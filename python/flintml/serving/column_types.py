"""The Spark types of the columns that a pipeline was fitted on, spelt as in ``DataFrame.dtypes``.

pandas and Python lose them: a column of integers with a null becomes floats, and a float a double.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np

SIDE_KEY = "columnTypes"
DTYPES: dict[str | None, type] = {
    "tinyint": np.int8,
    "smallint": np.int16,
    "int": np.int32,
    "bigint": np.int64,
    "float": np.float32,
    "double": np.float64,
}
_ALIASES = {"byte": "tinyint", "short": "smallint", "integer": "int", "long": "bigint"}
_DECIMAL = re.compile(r"decimal\(\d+,(\d+)\)")
_VECTOR = re.compile(r"vector(?:\((\d+)\))?")  # with its size, if the column's metadata gave one
_OTHERS = re.compile(
    r"(string|(var)?char|boolean|binary|date|time(stamp(_ntz)?)?|interval|void|variant|matrix"
    r"|array|map|struct|geometry|geography)\b.*"
)

Types = Mapping[str, str] | Iterable[tuple[str, str]]


@functools.lru_cache(1 << 14, typed=True)
def key_of(name: object) -> str:
    """What the spellings of one column's name have in common."""
    return str(name).replace("`", "").lower()


def checked(types: Types) -> dict[str, str]:
    """Validate types, and return them by ``key_of`` each name, in this module's spelling."""
    found = {}
    for name, given in dict(types).items():
        kind = str(given).lower().replace(", ", ",")
        kind = _ALIASES.get(kind, kind)
        known = is_number(kind) or _VECTOR.fullmatch(kind) or _OTHERS.fullmatch(kind)
        if not (known and isinstance(given, str)):
            raise ValueError(f"{given!r}, for column {name!r}, is no Spark type")
        found[key_of(name)] = kind
    return found


def is_integer(kind: str | None) -> bool:
    return kind in ("tinyint", "smallint", "int", "bigint")


def is_number(kind: str | None) -> bool:
    return kind in DTYPES or bool(_DECIMAL.fullmatch(kind or ""))


def is_vector(kind: str | None) -> bool:
    return (kind or "").startswith(("vector", "array"))


def vector_size(kind: str | None) -> int | None:
    return int(found[1]) if (found := _VECTOR.fullmatch(kind or "")) and found[1] else None


def cast(value: float, kind: str) -> float:
    """What Spark's cast to a numeric type leaves of a double."""
    if is_integer(kind):
        return float(np.trunc(value)) + 0.0  # An integer has no -0.
    if decimal := _DECIMAL.fullmatch(kind):
        unit = Decimal(1).scaleb(-int(decimal[1]))
        return float(Decimal(repr(value)).quantize(unit, ROUND_HALF_UP, Context(prec=400))) + 0.0
    return float(DTYPES[kind](value))


def how_to_give(name: str, example: str) -> str:
    return (
        f"The files do not say its type. Name it, as in load_local(path, types={{{name!r}: "
        f"{example!r}}}) or types=df.dtypes, or fit with flintml.Pipeline, which saves the types"
    )
