"""An id for each row, such that any layout gives the same rows the same ids.

It is the row's hash and its number among all ranks' copies of it. Copies are alike, so it does not
matter which gets which number. But each must get its own, or a tree would draw all or none of them.
"""

import numpy as np

from flintml.comm.alltoall import alltoall
from flintml.comm.base import Communicator
from flintml.compute.array_types import I64_1D, U64_1D
from flintml.compute.cpu.hashing import mix
from flintml.compute.cpu.jit import kernel
from flintml.compute.memory import Memory
from flintml.compute.memory.arrays import ArrayStore, StoredArray, slices_of

_STEP_BYTES = 160  # of temporaries, for each hash in a step
# Where memory allows, there are no more steps than this, and none is smaller than that.
_FEW_STEPS, _SMALL_STEP = 8, 1 << 17


def make_ids(hashes: StoredArray, comm: Communicator, memory: Memory) -> None:
    """Replace hashes by ids. Copies are counted in rounds, each for one range of hashes."""
    step = min(max(len(hashes) // _FEW_STEPS + 1, _SMALL_STEP), memory.work // _STEP_BYTES)
    slices, store = slices_of(len(hashes), step) or [slice(0, 0)], ArrayStore(memory, memory.work)
    rounds = int(comm.allreduce(np.array(len(slices)), "max"))
    chunks = [_DistinctHashes(hashes.view(rows), rounds, store) for rows in slices]
    for number in range(rounds):
        distinct, counts = zip(*(chunk.ask(number) for chunk in chunks), strict=True)
        earlier = _count_on_all(np.concatenate(distinct), np.concatenate(counts), comm)
        answers = np.split(earlier, np.cumsum(list(map(len, counts)))[:-1])
        for chunk, answer in zip(chunks, answers, strict=True):
            chunk.answer(number, answer)
    for rows, chunk in zip(slices, chunks, strict=True):
        hashes.write(rows.start, hashes.view(rows) + mix(chunk.numbers().astype(np.uint64)))


class _DistinctHashes:
    """The distinct hashes of a run of rows, by round. So many copies cannot swell one round."""

    def __init__(self, hashes: np.ndarray, rounds: int, store: ArrayStore) -> None:
        numbers, firsts = _count_earlier(hashes, np.ones(len(hashes), np.int64))
        distinct = np.flatnonzero(numbers == 0)
        turns = _bucket_of(hashes[distinct] << np.uint64(16), rounds)
        distinct = distinct[np.argsort(turns, kind="stable")]
        places = np.empty(len(hashes), np.int32)
        places[distinct] = np.arange(len(distinct))
        self._bounds = np.append(0, np.cumsum(np.bincount(turns, minlength=rounds)))
        self._hashes = store.keep(hashes[distinct])
        self._counts = store.keep(np.bincount(firsts)[distinct])
        self._places = store.keep(places[firsts])
        self._numbers = store.keep(numbers.astype(np.int32))

    def ask(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        own = slice(*self._bounds[number : number + 2])
        return self._hashes.read(own), self._counts.read(own)

    def answer(self, number: int, earlier: np.ndarray) -> None:
        """Replace this round's counts by how many copies come before this run of rows."""
        self._counts.write(int(self._bounds[number]), earlier)

    def numbers(self) -> np.ndarray:
        return self._counts.view()[self._places.view()] + self._numbers.view()


def _count_on_all(hashes: np.ndarray, counts: np.ndarray, comm: Communicator) -> np.ndarray:
    """For each hash, the sum of the counts of its earlier copies, here and on lower ranks."""
    earlier, firsts = _count_earlier(hashes, counts)
    if comm.size > 1:
        distinct = np.flatnonzero(earlier == 0)
        on_lower_ranks = np.zeros(len(hashes), np.int64)
        totals = np.bincount(firsts, counts)[distinct].astype(np.int64)
        on_lower_ranks[distinct] = _ask_owners(hashes[distinct], totals, comm)
        earlier += on_lower_ranks[firsts]
    return earlier


def _bucket_of(hashes: np.ndarray, count: int) -> np.ndarray:
    """A number below ``count`` for each, by its top 16 bits."""
    top = hashes >> np.uint64(48)
    return (top * np.uint64(min(count, 1 << 16)) >> np.uint64(16)).astype(np.uint16)


def _ask_owners(hashes: np.ndarray, counts: np.ndarray, comm: Communicator) -> np.ndarray:
    """How many copies of each the lower ranks have. One rank keeps count of each hash."""
    owners = _bucket_of(hashes, comm.size)
    order = np.argsort(owners, kind="stable")
    shares = np.split(order, np.cumsum(np.bincount(owners, minlength=comm.size))[:-1])
    *asked, lengths = alltoall(
        comm,
        lambda rank: [hashes[shares[rank]], counts[shares[rank]], np.array([len(shares[rank])])],
    )
    answers = np.split(_count_earlier(*asked)[0], np.cumsum(lengths)[:-1])
    earlier = np.empty(len(hashes), np.int64)
    (earlier[order],) = alltoall(comm, lambda rank: [answers[rank]])
    return earlier


@kernel
def _count_earlier(hashes: U64_1D, counts: I64_1D) -> tuple[np.ndarray, np.ndarray]:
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
