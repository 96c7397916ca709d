"""Rows' ids are Arrow arrays of int64 or of bytes. These are their plain NumPy forms."""

import numpy as np
import pyarrow as pa

from flintml.compute.array_types import I64_1D, U8_1D
from flintml.compute.cpu.jit import kernel


def text_array(ends: np.ndarray, text: bytes | np.ndarray) -> pa.Array:
    """Make an Arrow array of bytes from their concatenation and each one's end."""
    buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)


def id_arrays(ids: pa.Array) -> list[np.ndarray]:
    """Return ids as NumPy arrays: the numbers, or what ``text_array`` takes."""
    if pa.types.is_integer(ids.type):
        return [ids.to_numpy()]
    if len(ids) == 0:
        return [np.empty(0, np.int64), np.empty(0, np.uint8)]
    ids = ids.cast(pa.large_binary())
    _, offsets, text = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64)[ids.offset :][: len(ids) + 1]
    return [bounds[1:] - bounds[0], np.frombuffer(text, np.uint8)[bounds[0] : bounds[-1]]]


def keys_of(ids: pa.Array) -> np.ndarray:
    """An int64 for each id, to break ties the same way in any layout."""
    arrays = id_arrays(ids)
    return arrays[0] if len(arrays) == 1 else _hash_texts(*arrays).view(np.int64)


@kernel
def _hash_texts(ends: I64_1D, text: U8_1D) -> np.ndarray:
    """FNV-1a."""
    hashes = np.full(len(ends), np.uint64(0xCBF29CE484222325))
    for row in range(len(ends)):
        for byte in text[ends[row - 1] if row else 0 : ends[row]]:
            hashes[row] = (hashes[row] ^ np.uint64(byte)) * np.uint64(0x100000001B3)
    return hashes
