"""Every rank sends every other its own part."""

from collections.abc import Callable

import numpy as np

from flintml.comm.base import Communicator


def exchange(comm: Communicator, part_for: Callable[[int], list[np.ndarray]]) -> list[np.ndarray]:
    """Join what all ranks have for this one: each array of a part with its like, in rank order."""
    received = {}
    for shift in range(comm.size):
        dest, source = (comm.rank + shift) % comm.size, (comm.rank - shift) % comm.size
        part = part_for(dest)
        received[source] = [comm.sendrecv(array, dest, source) for array in part] if shift else part
    parts = (received[source] for source in range(comm.size))
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
