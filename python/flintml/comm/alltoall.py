"""The all-to-all exchange, in which every rank sends every other its own part."""

from collections.abc import Callable

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.hypercube import SMALL_BYTES

Part = list[np.ndarray]

MAX_DIRECT_RANKS = 4  # Among so few, relaying saves no message.


def alltoall(comm: Communicator, part_for: Callable[[int], Part]) -> Part:
    """Join what all ranks have for this one: each array of a part with its like, in rank order.

    Large parts are made one at a time, and go straight to their rank. If all are small they are
    relayed, which spares a connection and a message for each pair of ranks.
    """
    # Here and below, place i has the part that travels i ranks up.
    places = [part_for(comm.rank)]
    small = comm.size > MAX_DIRECT_RANKS
    while small and len(places) < comm.size:
        places.append(part_for((comm.rank + len(places)) % comm.size))
        small = sum(array.nbytes for array in places[-1]) <= SMALL_BYTES
    if comm.size > MAX_DIRECT_RANKS and comm.allreduce(np.array(small), "min"):
        _relay(comm, places)
    else:
        _send_directly(comm, places, part_for)
    parts = (places[(comm.rank - source) % comm.size] for source in range(comm.size))
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def merge_everywhere(comm: Communicator, own: Part, merge: Callable[[Part], Part]) -> Part:
    """Give every rank the merge of all ranks' parts, in a logarithmic number of steps.

    ``merge`` gets two parts joined. Neither their order nor repeated entries may matter to it.
    """
    for digit in range((comm.size - 1).bit_length()):
        peers = peers_at(comm, 1 << digit)
        own = merge([np.concatenate([array, comm.sendrecv(array, *peers)]) for array in own])
    return own


def peers_at(comm: Communicator, shift: int) -> tuple[int, int]:
    """The ranks ``shift`` steps up and down the ring: where to send, and where to receive from."""
    return (comm.rank + shift) % comm.size, (comm.rank - shift) % comm.size


def _send_directly(comm: Communicator, places: list[Part], part_for: Callable[[int], Part]) -> None:
    for shift in range(1, comm.size):
        dest, source = peers_at(comm, shift)
        if shift == len(places):
            places.append(part_for(dest))
        places[shift] = [comm.sendrecv(array, dest, source) for array in places[shift]]


def _relay(comm: Communicator, places: list[Part]) -> None:
    """Bruck's method: a part makes one hop for each binary digit of its distance that is 1."""
    for digit in range((comm.size - 1).bit_length()):
        peers = peers_at(comm, 1 << digit)
        moving = [place for place in range(comm.size) if place >> digit & 1]
        parts = [places[place] for place in moving]
        lengths = comm.sendrecv(np.array([list(map(len, part)) for part in parts]), *peers)
        arrived = [
            np.split(comm.sendrecv(np.concatenate(arrays), *peers), ends[:-1])
            for arrays, ends in zip(zip(*parts, strict=True), lengths.cumsum(0).T, strict=True)
        ]
        for place, *part in zip(moving, *arrived, strict=True):
            places[place] = part
