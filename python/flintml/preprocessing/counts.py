"""Counts keys over all ranks, in bounded memory, and finds the first keys in some order."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flintml.comm.alltoall import Part, alltoall, merge_everywhere
from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute.memory import Memory
from flintml.preprocessing.store import BatchStore
from flintml.serving.strings import from_numpy, to_numpy

_MIN_WAITING_BYTES = 4 << 20
_COPIES = 8  # of the counts, which combining and exchanging them takes
_BYTE_HASHES = np.random.default_rng(0).integers(0, 2**32, 256, np.uint32)


class Counts(NamedTuple):
    """Keys, and some counts for each."""

    keys: pa.Array  # of large_binary
    counts: np.ndarray  # keys × kinds of count, in int64

    @classmethod
    def of(cls, part: Part) -> "Counts":
        """The counts that ``arrays`` gave."""
        lengths, data, counts = part
        ends = np.append(0, lengths.cumsum(dtype=np.int64))
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(data)]
        return cls(pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers), counts)

    @property
    def size(self) -> int:
        return self.keys.nbytes + self.counts.nbytes

    def arrays(self) -> Part:
        """The keys' lengths and bytes, and the counts, to be sent to another rank."""
        _, offsets, data = self.keys.buffers()
        ends = np.frombuffer(offsets, np.int64)[self.keys.offset :][: len(self.keys) + 1]
        text = np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]
        return [np.diff(ends).astype(np.int32), text, self.counts]

    def take(self, places: np.ndarray) -> "Counts":
        return Counts(self.keys.take(from_numpy(places)), self.counts[places])


Order = Callable[[Counts], np.ndarray]  # gives the keys' places, from the first to the last


class KeyCounter:
    """Sums the counts of equal keys. It spills once they outgrow its ``share`` of the memory."""

    def __init__(self, memory: Memory, kinds: int = 1, share: float = 1.0) -> None:
        empty: Part = [np.empty(0, np.int32), np.empty(0, np.uint8), np.empty((0, kinds), np.int64)]
        self._none = Counts.of(empty)
        self._memory = memory
        self._limit = int(share * memory.work) // _COPIES + 1
        self._waiting = [self._none]
        self._waiting_bytes = 0
        self._combined = BatchStore(memory)

    def add(self, keys: pa.Array, *counts: np.ndarray) -> None:
        """Add to the counts of some strings or binary values, none of which is null."""
        part = Counts(keys.cast(pa.large_binary()), np.column_stack(counts).astype(np.int64))
        self._waiting.append(part)
        self._waiting_bytes += part.size
        if self._waiting_bytes > min(max(self._waiting[0].size, _MIN_WAITING_BYTES), self._limit):
            combined = _combine(self._waiting)
            if combined.size > self._limit:
                columns = [combined.keys, *map(from_numpy, combined.counts.T)]
                self._combined.append(pa.record_batch(columns, names=[""] * len(columns)))
                combined = self._none
            self._waiting = [combined]
            self._waiting_bytes = 0

    def first(
        self,
        comm: Communicator,
        order: Order,
        count: int | None = None,
        wanted: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Counts:
        """The first ``count`` keys of all ranks, among those whose counts are ``wanted``."""

        def first_of(parts: list[Counts]) -> Counts:
            joined = _combine(parts, np.maximum)  # A key may come twice, with the same totals.
            self._memory.require(joined.size, "A stage's labels", "use fewer distinct ones")
            return joined.take(order(joined)[:count])

        best = self._none
        for totals in self._totals(comm):
            if wanted is not None:
                totals = totals.take(np.flatnonzero(wanted(totals.counts)))
            best = first_of([best, totals])
        return Counts.of(
            merge_everywhere(comm, best.arrays(), lambda part: first_of([Counts.of(part)]).arrays())
        )

    def _totals(self, comm: Communicator) -> Iterator[Counts]:
        """The totals of the keys that fall to this rank, in as many pieces as memory needs."""
        pieces = int(comm.allreduce(np.array(self._combined.size // self._limit + 1), "max"))
        for piece in range(pieces):
            parts: Iterable[Counts] = itertools.chain(self._waiting, self._stored())
            if pieces > 1:
                parts = (_with_remainder(part, pieces, piece) for part in parts)
            yield _exchange(_combine(list(parts)), comm, pieces)

    def _stored(self) -> Iterator[Counts]:
        for batch in self._combined:
            yield Counts(batch.column(0), np.column_stack(list(map(to_numpy, batch.columns[1:]))))


def ordering(count: str | None, key: str = "ascending", utf16: bool = False) -> Order:
    """Order by the first count, "ascending", "descending" or not at all, and then by the key.

    Keys go by their bytes, as in Spark SQL, or with ``utf16`` as Java's strings do.
    """

    @long_running
    def order(own: Counts) -> np.ndarray:
        keys = own.keys
        if utf16:  # There, the characters from U+E000 to U+FFFF come after all others.
            lengths, text, _ = own.arrays()
            keys = Counts.of([lengths, np.where(text >> 1 == 0x77, text + 7, text), _]).keys
        table = pa.record_batch([from_numpy(own.counts[:, 0]), keys], names=["count", "key"])
        by = [("count", count)] if count else []
        return to_numpy(pc.sort_indices(table, sort_keys=[*by, ("key", key)])).astype(np.intp)

    return order


@long_running
def _combine(parts: list[Counts], by: np.ufunc = np.add) -> Counts:
    encoded = pa.concat_arrays([part.keys for part in parts]).dictionary_encode()
    places, counts = to_numpy(encoded.indices), np.concatenate([part.counts for part in parts])
    combined = np.zeros((counts.shape[1], len(encoded.dictionary)), np.int64)
    for total, column in zip(combined, counts.T, strict=True):
        by.at(total, places, column)
    return Counts(encoded.dictionary, np.ascontiguousarray(combined.T))


def _exchange(own: Counts, comm: Communicator, pieces: int) -> Counts:
    if comm.size == 1:
        return own
    owners = _hashes(own) // pieces % comm.size
    arrived = alltoall(comm, lambda rank: own.take(np.flatnonzero(owners == rank)).arrays())
    return _combine([Counts.of(arrived)])


def _with_remainder(part: Counts, divisor: int, remainder: int) -> Counts:
    return part.take(np.flatnonzero(_hashes(part) % divisor == remainder))


def _hashes(part: Counts) -> np.ndarray:
    """A hash of each key's bytes, in any order. That is enough to deal keys evenly."""
    lengths, text, _ = part.arrays()
    sums = np.append(np.uint32(0), _BYTE_HASHES[text].cumsum(dtype=np.uint32))
    ends = lengths.cumsum(dtype=np.int64)
    return (sums[ends] - sums[ends - lengths]) >> 8
