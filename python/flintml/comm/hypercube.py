"""Who sends what to whom in a collective. docs/benchmarks/scaling.md has the costs.

The largest power of two of the ranks form a hypercube, and each rank beyond it is attached to one
inside. So a rank has at most log2(size) + 1 neighbors.
"""

from typing import Protocol

import numpy as np

# Up to this size latency outweighs bandwidth, and whole arrays travel in half the steps.
SMALL_BYTES = 32 << 10
# With fewer edges, a root that sends the whole array along each sends it at most twice.
_MIN_EDGES_TO_SCATTER = 3


class Move(Protocol):
    """Sends a message, receives one, or both. Without ``into``, any number of bytes may come."""

    def __call__(
        self,
        send: tuple[int, np.ndarray] | None = None,
        source: int | None = None,
        into: np.ndarray | None = None,
    ) -> np.ndarray: ...


class Hypercube:
    """One rank's steps in each collective. Arrays are flat and contiguous."""

    def __init__(self, rank: int, size: int) -> None:
        self._rank = rank
        self._corners = 1 << (size.bit_length() - 1)
        self._edges = [1 << bit for bit in range(size.bit_length() - 1)]
        self._partner = rank ^ self._corners  # outside if we are inside, and the reverse
        self._is_outside = rank >= self._corners
        self._has_outside_partner = self._corners <= self._partner < size

    def reduce(self, move: Move, data: np.ndarray, reducer: np.ufunc) -> None:
        """All-reduce ``data`` in place, and in a fixed order."""
        if self._is_outside:
            move(send=(self._partner, data))
            move(source=self._partner, into=data)
            return
        if self._has_outside_partner:
            reducer(data, move(source=self._partner, into=np.empty_like(data)), out=data)
        if data.nbytes <= SMALL_BYTES:
            theirs = np.empty_like(data)
            for edge in self._edges:
                move(send=(self._rank ^ edge, data), source=self._rank ^ edge, into=theirs)
                reducer(*((theirs, data) if self._rank & edge else (data, theirs)), out=data)
        else:
            self._reduce_by_halves(move, data, reducer, self._edges)
        if self._has_outside_partner:
            move(send=(self._partner, data))

    def broadcast(self, move: Move, data: np.ndarray, root: int) -> None:
        """Overwrite ``data`` with the root's."""
        if self._is_outside:
            if self._rank == root:
                move(send=(self._partner, data))
            else:
                move(source=self._partner, into=data)
            return
        if self._partner == root and self._has_outside_partner:
            move(source=root, into=data)
        # The corners that differ from the root's only below some edge have the data before it.
        hops = self._rank ^ (root % self._corners)
        if data.nbytes <= SMALL_BYTES or len(self._edges) < _MIN_EDGES_TO_SCATTER:
            for edge in self._edges:
                if hops < edge:
                    move(send=(self._rank ^ edge, data))
                elif hops < 2 * edge:
                    move(source=self._rank ^ edge, into=data)
        else:
            self._broadcast_by_halves(move, data, hops, self._edges)
        if self._partner != root and self._has_outside_partner:
            move(send=(self._partner, data))

    def gather(self, move: Move, own: np.ndarray) -> np.ndarray:
        """All ranks' bytes end to end, in an order that differs from rank to rank."""
        if self._is_outside:
            move(send=(self._partner, own))
            return move(source=self._partner)
        held = (
            np.concatenate([own, move(source=self._partner)]) if self._has_outside_partner else own
        )
        for edge in self._edges:
            peer = self._rank ^ edge
            held = np.concatenate([held, move(send=(peer, held), source=peer)])
        if self._has_outside_partner:
            move(send=(self._partner, held))
        return held

    def _reduce_by_halves(
        self, move: Move, data: np.ndarray, reducer: np.ufunc, edges: list[int]
    ) -> None:
        """Reduce by recursive halving, so that a rank sends under twice the array in all."""
        if not edges:
            return
        peer = self._rank ^ edges[0]
        mine, other = self._halves(data, edges[0])
        reducer(mine, move(send=(peer, other), source=peer, into=np.empty_like(mine)), out=mine)
        self._reduce_by_halves(move, mine, reducer, edges[1:])
        move(send=(peer, mine), source=peer, into=other)

    def _broadcast_by_halves(
        self, move: Move, data: np.ndarray, hops: int, edges: list[int]
    ) -> None:
        """Broadcast by recursive halving, so that even the root sends under twice the array."""
        if not edges:
            return
        peer = self._rank ^ edges[0]
        mine, other = self._halves(data, edges[0])
        we_have_it = hops < edges[0]
        peer_has_it = hops ^ edges[0] < edges[0]
        if we_have_it:
            move(send=(peer, other))
        elif peer_has_it:
            move(source=peer, into=mine)
        self._broadcast_by_halves(move, mine, hops, edges[1:])
        send = None if peer_has_it else (peer, mine)
        move(send=send, source=None if we_have_it else peer, into=other)

    def _halves(self, data: np.ndarray, edge: int) -> tuple[np.ndarray, np.ndarray]:
        """This rank's half of ``data``, and the half of its neighbor along the edge."""
        middle = (len(data) + 1) // 2
        low, high = data[:middle], data[middle:]
        return (high, low) if self._rank & edge else (low, high)
