"""An id for each row, such that any layout gives the same rows the same ids.

It is the row's hash and its number among all ranks' copies of it. Copies are alike, so it does not
matter which gets which number. But each must get its own, or a tree would draw all or none of them.
"""

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.cpu.hashing import mix
from flintml.compute.cpu.jit import kernel
from flintml.solvers.exchange import exchange


def row_ids(hashes: np.ndarray, comm: Communicator) -> np.ndarray:
    numbers, firsts = _count_earlier(hashes, np.ones(len(hashes), np.int64))
    if comm.size > 1:
        distinct = np.flatnonzero(numbers == 0)
        on_lower_ranks = np.zeros(len(hashes), np.int64)
        counts = np.bincount(firsts)[distinct]
        on_lower_ranks[distinct] = _ask_keepers(hashes[distinct], counts, comm)
        numbers += on_lower_ranks[firsts]
    return hashes + mix(numbers.astype(np.uint64))


def _ask_keepers(hashes: np.ndarray, counts: np.ndarray, comm: Communicator) -> np.ndarray:
    """How many copies of each the lower ranks have. One rank keeps count of each hash."""
    keepers = ((hashes >> np.uint64(48)) * np.uint64(comm.size) >> np.uint64(16)).astype(np.uint16)
    order = np.argsort(keepers, kind="stable")
    shares = np.split(order, np.cumsum(np.bincount(keepers, minlength=comm.size))[:-1])
    *asked, lengths = exchange(
        comm,
        lambda rank: [hashes[shares[rank]], counts[shares[rank]], np.array([len(shares[rank])])],
    )
    answers = np.split(_count_earlier(*asked)[0], np.cumsum(lengths)[:-1])
    earlier = np.empty(len(hashes), np.int64)
    (earlier[order],) = exchange(comm, lambda rank: [answers[rank]])
    return earlier


@kernel
def _count_earlier(hashes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each hash: the sum of the counts of its earlier copies, and where its first copy is."""
    size = 1 << (int(np.log2(len(hashes) + 1)) + 2)
    table, seen = np.full(size, -1, np.int32), np.zeros(len(hashes), np.int64)
    earlier, firsts = np.empty(len(hashes), np.int64), np.empty(len(hashes), np.int64)
    for i, value in enumerate(hashes):
        slot = np.int64(value) & (size - 1)
        while table[slot] >= 0 and hashes[table[slot]] != value:
            slot = (slot + 1) & (size - 1)
        if table[slot] < 0:
            table[slot] = i
        firsts[i], earlier[i] = table[slot], seen[table[slot]]
        seen[table[slot]] += counts[i]
    return earlier, firsts
