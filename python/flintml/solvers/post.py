"""Sends each entry of some arrays to a rank of its own, and brings the answers back."""

import numpy as np
from scipy.sparse import csr_array

from flintml.comm.base import Communicator
from flintml.compute.block import Matrix, is_dense
from flintml.solvers.exchange import exchange


class Post:
    """Entry i goes to the rank ``addresses[i]``. All but ``by_sender`` is collective."""

    def __init__(self, comm: Communicator, addresses: np.ndarray) -> None:
        self._comm = comm
        self._order = np.argsort(addresses.astype(np.min_scalar_type(comm.size)), kind="stable")
        sizes = np.bincount(addresses, minlength=comm.size)
        self._shares = np.split(self._order, sizes.cumsum()[:-1])
        self._ends = exchange(comm, lambda rank: [sizes[[rank]]])[0].cumsum()[:-1]

    def send(self, *arrays: np.ndarray) -> list[np.ndarray]:
        return exchange(self._comm, lambda rank: [array[self._shares[rank]] for array in arrays])

    def send_rows(self, x: Matrix) -> Matrix:
        return unpack(exchange(self._comm, lambda rank: pack(x[self._shares[rank]])), x)

    def by_sender(self, entries: np.ndarray) -> list[np.ndarray]:
        """Split what came here, or the answers to it, by the rank that sent it."""
        return np.split(entries, self._ends)

    def reply(self, answers: np.ndarray) -> np.ndarray:
        """Takes an answer for each entry that came here, and gives one for each that left."""
        shares = self.by_sender(answers)
        replies = np.empty(len(self._order), answers.dtype)
        (replies[self._order],) = exchange(self._comm, lambda rank: [shares[rank]])
        return replies


def sizes_by_rank(comm: Communicator, own: int) -> np.ndarray:
    return np.concatenate(comm.allgather(np.array([own])))


def pack(x: Matrix) -> list[np.ndarray]:
    """Arrays whose types are the same on all ranks, and which can be joined end to end."""
    if is_dense(x):
        return [x]
    return [x.data, x.indices.astype(np.int32), np.diff(x.indptr).astype(np.int32)]


def unpack(arrays: list[np.ndarray], like: Matrix) -> Matrix:
    if is_dense(like):
        return arrays[0]
    values, columns, sizes = arrays
    return csr_array((values, columns, np.append(0, sizes.cumsum())), (len(sizes), like.shape[1]))
