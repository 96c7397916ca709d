"""An allgather of named arrays of any shapes and numeric types."""

import json
import math
from collections.abc import Mapping

import numpy as np

from flintml.comm.base import Communicator


def allgather_arrays(
    comm: Communicator, arrays: Mapping[str, np.ndarray]
) -> list[dict[str, np.ndarray]]:
    """Return all ranks' arrays in rank order. Ranks may differ in their names, or have none."""
    return list(map(_decode, comm.allgather(_encode(arrays))))


def _encode(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """A line of JSON with each array's name, type and shape, and then their bytes."""
    if wrong := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise TypeError(f"Only numbers can be sent, but {wrong[0]!r} holds something else.")
    header = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()])
    parts = [header.encode(), b"\n", *(array.tobytes() for array in arrays.values())]
    return np.frombuffer(bytearray().join(parts), np.uint8)


def _decode(message: np.ndarray) -> dict[str, np.ndarray]:
    header, _, data = message.tobytes().partition(b"\n")
    arrays = {}
    offset = 0
    for name, dtype, shape in json.loads(header):
        array = np.frombuffer(data, dtype, math.prod(shape), offset)
        arrays[name] = array.reshape(shape).copy()  # aligned, and writable
        offset += array.nbytes
    return arrays
