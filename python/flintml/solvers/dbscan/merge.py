"""Joins the ranks' pieces of clusters, and numbers the clusters. No rank sees all of either."""

import numpy as np

from flintml.comm.base import Communicator
from flintml.comm.shuffle import Shuffle, sizes_by_rank
from flintml.compute.cpu.hashing import mix
from flintml.compute.dbscan.union_find import roots_of, unite_pairs


class Pieces:
    """A distributed union-find over all ranks' pieces of clusters.

    Pieces are numbered in rank order, and a rank holds the parents of its own.
    """

    def __init__(self, comm: Communicator, count: int) -> None:
        self._comm = comm
        self._ends = sizes_by_rank(comm, count).cumsum()
        self._first = self._ends[comm.rank] - count
        self.own = self._first + np.arange(count)
        self._parents = self.own.copy()
        self._links = np.empty((0, 2), np.int64)

    def note(self, a: np.ndarray, b: np.ndarray) -> None:
        """Remember that these pairs of pieces touch."""
        if len(a):
            self._links = _fewest(np.concatenate([self._links, np.column_stack([a, b])]))

    def join(self) -> None:
        """Merge the pieces that touch.

        Each round hangs a root under its lowest neighbor, and two rounds halve the roots.
        """
        while self._anywhere(len(self._links)):
            higher, lower = self._shuffle_to_owners(self._links[:, 0]).send(*self._links.T)
            np.minimum.at(self._parents, higher - self._first, lower)
            while True:
                above = self._look_up(self._parents, self._parents)
                moved = (above != self._parents).any()
                self._parents = above
                if not self._anywhere(moved):
                    break
            roots = self._look_up(self._parents, self._links.reshape(-1))
            self._links = _fewest(roots.reshape(-1, 2))

    def number(self, hashes: np.ndarray) -> tuple[np.ndarray, int]:
        """Each own piece's cluster, numbered by the clusters' lowest hashes, and their count."""
        comm = self._comm
        lowest = hashes.copy()
        roots, groups = np.unique(self._parents, return_inverse=True)
        roots, offers = self._shuffle_to_owners(roots).send(
            roots, lowest_of_each(groups, len(roots), hashes)
        )
        np.minimum.at(lowest, roots - self._first, offers)

        is_root = self._parents == self.own
        keys = mix(lowest[is_root])  # Minima are small, and would all go to the first rank.
        shuffle = Shuffle(comm, (keys >> np.uint64(40)).astype(np.int64) * comm.size >> 24)
        (keys,) = shuffle.send(keys)
        counts = sizes_by_rank(comm, len(keys))
        numbers = np.empty(len(self.own), np.int64)
        numbers[is_root] = shuffle.reply(counts[: comm.rank].sum() + keys.argsort().argsort())
        return self._look_up(numbers, self._parents), int(counts.sum())

    def _look_up(self, table: np.ndarray, pieces: np.ndarray) -> np.ndarray:
        """Each piece's entry in its rank's table."""
        distinct, places = np.unique(pieces, return_inverse=True)
        shuffle = self._shuffle_to_owners(distinct)
        return shuffle.reply(table[shuffle.send(distinct)[0] - self._first])[places]

    def _shuffle_to_owners(self, pieces: np.ndarray) -> Shuffle:
        return Shuffle(self._comm, np.searchsorted(self._ends, pieces, "right"))

    def _anywhere(self, found: int) -> bool:
        return bool(self._comm.allreduce(np.array([int(found)]), "max")[0])


def lowest_of_each(groups: np.ndarray, count: int, hashes: np.ndarray) -> np.ndarray:
    """The lowest hash in each of ``count`` groups."""
    lowest = np.full(count, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(lowest, groups, hashes)
    return lowest


def _fewest(links: np.ndarray) -> np.ndarray:
    """Links that join the same pieces: one from each to the lowest of its set."""
    pieces, places = np.unique(links.reshape(-1), return_inverse=True)
    parents = np.arange(len(pieces))
    unite_pairs(parents, places[::2].copy(), places[1::2].copy())
    roots = pieces[roots_of(parents, np.arange(len(pieces)))]
    return np.column_stack([pieces, roots])[pieces != roots]
