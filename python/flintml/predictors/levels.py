"""The categories of string columns.

A string reaches a rank or a scorer as its *key*: 53 bits of Spark's ``xxhash64``, which a double
holds exactly. Trees split on its *code*, which is its place among the column's sorted names.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from flintml.compute.block import Matrix
from flintml.compute.matrices import stored_as

MAX_LEVELS = (1 << 16) - 1  # With the missing values, their bins fit two bytes.


@dataclass(frozen=True)
class Levels:
    """The strings that one feature held in a fit, in order, and the key of each."""

    feature: int
    names: tuple[str, ...]
    keys: tuple[int, ...]

    @functools.cached_property
    def by_key(self) -> tuple[np.ndarray, np.ndarray]:
        """The rising keys, and their codes."""
        codes = np.argsort(keys := np.array(self.keys, float))
        return keys[codes], codes

    def codes_of(self, keys: np.ndarray) -> np.ndarray:
        """Each key's code, or NaN if it has none."""
        known, codes = (np.append(array, np.nan) for array in self.by_key)
        places = np.searchsorted(known, keys)
        return np.where(known[places] == keys, codes[places], np.nan)

    def keys_of(self, strings: Iterable[str | None]) -> np.ndarray:
        """Each string's key, or NaN if it has none."""
        return np.array([self._keys_by_name.get(string, np.nan) for string in strings], float)

    @functools.cached_property
    def _keys_by_name(self) -> dict[str | None, int]:
        return dict(zip(self.names, self.keys, strict=True))


def with_codes(x: Matrix, levels: Sequence[Levels]) -> Matrix:
    """The rows, with a code in place of each key."""
    if levels:
        x = np.array(stored_as(x, dense=True), order="C")
    for own in levels:
        x[:, own.feature] = own.codes_of(x[:, own.feature])
    return x
