"""What a kernel cannot say in Python. These are the meanings, and ``lowering`` has the code.

An index counts through all of a C-ordered array, and none is checked.
"""

from typing import Any

import numpy as np

LANES = 64  # of float32, that ``lowest`` and ``at_most`` read


def prefetch(array: np.ndarray, index: Any) -> None:
    """Start to read an entry. The index may be out of range."""


def add_pair(array: np.ndarray, index: Any, first: int, second: int) -> None:
    """For an array of int64."""
    array[index : index + 2] += first, second


def add_to_eight(
    cells: np.ndarray, index: Any, stride: Any, bins: np.ndarray, at: Any, amounts: tuple
) -> None:
    """Add 2 or 4 int64 to a cell in each of eight histograms, which eight bytes choose."""
    for i, chosen in enumerate(bins[at : at + 8].tolist()):
        cells[index + i * stride + chosen * len(amounts) :][: len(amounts)] += amounts


def lowest(array: np.ndarray, index: Any) -> Any:
    """None may be NaN."""
    return array.ravel()[index : index + LANES].min()


def at_most(array: np.ndarray, index: Any, limit: Any) -> Any:
    """A uint64, with a bit for each entry that is at most the limit."""
    flags = array.ravel()[index : index + LANES] <= limit
    return np.packbits(flags, bitorder="little").view("<u8")[0]


def lowest_bit(bits: Any) -> Any:
    """The place of a uint64's lowest bit that is set."""
    return np.uint64((int(bits) & -int(bits)).bit_length() - 1)
