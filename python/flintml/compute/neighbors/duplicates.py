"""Items that are copies of each other. An index holds one, or they would fill a graph's links."""

import numpy as np

from flintml.compute.array_types import F64_2D, I64_1D, I64_2D, Float_2D, Out
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.threads import on_threads
from flintml.compute.neighbors.dense import squared_distance
from flintml.compute.neighbors.heaps import offer, sort_heap
from flintml.compute.neighbors.index import Found, nothing_found


class Duplicates:
    """Items in groups of exact copies.

    Group g is ``members[starts[g]:starts[g + 1]]``, with the lowest key first.
    """

    def __init__(self, members: np.ndarray, starts: np.ndarray) -> None:
        self.members = members
        self.starts = starts

    @classmethod
    def of(cls, hashes: np.ndarray, keys: np.ndarray) -> "Duplicates":
        """Group items by hash. The groups come in the hashes' order, as good as shuffled."""
        members = np.lexsort((keys, hashes))
        firsts = np.unique(hashes[members], return_index=True)[1]
        return cls(members, np.append(firsts, len(members)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def firsts(self) -> np.ndarray:
        return self.members[self.starts[:-1]]

    def best(
        self,
        rows: np.ndarray,
        queries: np.ndarray,
        candidates: np.ndarray,
        keys: np.ndarray,
        k: int,
        by_product: bool,
        threads: int,
    ) -> Found:
        """Measure each query's candidate groups, which have a row each, and give its k best items.

        Candidates may repeat, and a number that is no group's is a filler.
        """
        found = nothing_found(len(queries), k)
        queries = np.ascontiguousarray(queries)
        candidates = np.ascontiguousarray(candidates, np.int64)
        groups = rows, self.members, self.starts, np.ascontiguousarray(keys), by_product

        def rank_share(thread: int) -> None:
            some = slice(*(len(queries) * part // threads for part in (thread, thread + 1)))
            _rank(*groups, queries[some], candidates[some], found.scores[some], found.rows[some])

        on_threads(rank_share, threads)
        return found


@kernel
def _rank(
    rows: Float_2D,
    members: I64_1D,
    starts: I64_1D,
    keys: I64_1D,
    by_product: bool,
    queries: Float_2D,
    candidates: I64_2D,
    scores: Out[F64_2D],
    items: Out[I64_2D],
) -> None:
    last_met = np.zeros(len(rows), np.int32)  # by which query, counting from 1
    query, measured = np.empty(queries.shape[1]), np.empty(candidates.shape[1])
    for i in range(len(queries)):
        for column in range(len(query)):
            query[column] = queries[i, column]
        heap_scores, heap_items = scores[i], items[i]
        # A loop with no heap in it, so that the rows' cache misses overlap.
        for j, group in enumerate(candidates[i]):
            measured[j] = np.nan
            if 0 <= group < len(rows) and last_met[group] != i + 1:
                last_met[group] = i + 1
                if by_product:
                    total = 0.0
                    for column in range(len(query)):
                        total -= query[column] * rows[group, column]
                    measured[j] = total
                else:
                    measured[j] = squared_distance(query, rows[group])
        for j, group in enumerate(candidates[i]):
            if measured[j] <= heap_scores[0]:
                first = starts[group]
                for place in range(first, min(starts[group + 1], first + len(heap_items))):
                    offer(heap_scores, heap_items, keys, measured[j], members[place])
        sort_heap(heap_scores, heap_items, keys)
