"""A radius index for many features or sparse rows, which filters pairs tile by tile."""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from flintml.comm.liveness import long_running
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.distances import squares_between
from flintml.compute.dbscan.index import RadiusIndex, keep_nearer
from flintml.compute.dbscan.pair_filters import PairFilter
from flintml.compute.dbscan.regions import Region, finder, split_rows
from flintml.compute.dbscan.union_find import roots_of, unite_pairs

# At the worst, where all are neighbors: a pair's score and places, and the copies made of those.
_PAIR_BYTES = 96
_VALUE_BYTES = 64
_HOME_ROWS = 2048  # for a first count. In a dense cluster, each row meets all of these.

# From rows of the queries to their neighbors: places among those rows, and among the tile's.
Meet = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class TiledIndex(RadiusIndex):
    """A ``RadiusIndex`` that tests batches of queries against tiles of items.

    All threads' batches together take at most ``budget`` bytes.
    """

    def __init__(self, x: Matrix, limit: float, pair_filter: PairFilter, budget: int) -> None:
        super().__init__(limit, pair_filter.threads)
        self._filter = pair_filter
        rows = x.shape[0]
        per_thread = budget / pair_filter.threads
        self._batch, most = _fit_shape(pair_filter.shape, x.size / max(rows, 1), per_thread)
        if is_dense(x):
            tiles = long_running(split_rows)(x, most)
            self.order = np.concatenate([np.arange(0), *tiles])
            self.x, edges = x[self.order], np.cumsum([0, *map(len, tiles)]).tolist()
        else:
            self.x, self.order, edges = x, np.arange(rows), [*range(0, rows, most), rows]
        self._tiles = list(itertools.starmap(slice, itertools.pairwise(edges)))
        self._regions = self._outline() if is_dense(x) else []

    def count_own(self, wanted: int) -> np.ndarray:
        # Where rows are dense, most find enough in their own tile.
        def count_at_home(mine: np.ndarray) -> None:
            for home in homes:
                if mine[home.start]:
                    meet = self._meeting(self.x, self.x[home])
                    for rows in self._batches(np.arange(home.start, home.stop)):
                        at_home[rows] = np.bincount(meet(rows)[0], minlength=len(rows))

        homes = [
            slice(start, min(start + _HOME_ROWS, tile.stop))
            for tile in self._tiles
            for start in range(tile.start, tile.stop, _HOME_ROWS)
        ]
        at_home = np.zeros(len(self), np.int64)
        self._share(len(self), count_at_home)
        unsure = at_home < wanted
        return np.where(unsure, self.count(self.x, wanted * unsure), wanted)

    def _count(self, queries: Matrix, missing: np.ndarray) -> None:
        for tile, near in self._visits(queries, missing):
            meet = self._meeting(queries, self.x[tile])
            for rows in self._batches(near):
                missing[rows] -= np.bincount(meet(rows)[0], minlength=len(rows))

    def _link(
        self, queries: Matrix, nodes: np.ndarray, reach: np.ndarray, parents: np.ndarray
    ) -> None:
        def link(meet: Meet, rows: np.ndarray, items: np.ndarray) -> None:
            i, j = meet(rows)
            unite_pairs(parents, nodes[rows][i], items[j])

        for tile, near in self._visits(queries, reach, reaching=True):
            # Most of a tile is soon in one set. Queries in that set need only meet the rest.
            items, spared = np.arange(tile.start, tile.stop), []
            roots, sizes = np.unique(roots_of(parents, items), return_counts=True)
            main, meet = roots[[sizes.argmax()]], self._meeting(queries, self.x[tile])
            for rows in self._batches(near):
                inside = roots_of(parents, nodes[rows]) == roots_of(parents, main)
                spared.append(rows[inside])
                if not inside.all():
                    link(meet, rows[~inside], items)
            rest = items[roots_of(parents, items) != roots_of(parents, main)]
            if len(rest):
                meet = self._meeting(queries, self.x[rest])
                for rows in self._batches(np.concatenate(spared)):
                    link(meet, rows, rest)

    def _nearest(
        self,
        queries: Matrix,
        mine: np.ndarray,
        labels: np.ndarray,
        squares: np.ndarray,
        found: np.ndarray,
    ) -> None:
        for tile, near in self._visits(queries, mine):
            find_candidates = self._filter.against(items := self.x[tile], self.limit)
            for rows in self._batches(near):
                i, j, _ = find_candidates(batch := queries[rows])
                offers, theirs = squares_between(batch, i, items, j), labels[tile][j]
                ranked = np.lexsort((theirs, offers, i))
                best = ranked[np.diff(i[ranked], prepend=-1) > 0]
                best = best[offers[best] <= self.limit]
                keep_nearer(squares, found, rows[i[best]], offers[best], theirs[best])

    @long_running
    def _outline(self) -> list[Region]:
        return [Region(self.x[tile], self.limit) for tile in self._tiles]

    def _visits(
        self, queries: Matrix, scores: np.ndarray, reaching: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Each tile that any query may have neighbors in, with those queries."""
        inside = finder(queries) if self._regions else None
        for number, tile in enumerate(self._tiles):
            floor = tile.start if reaching else 0
            if inside:
                near = inside(self._regions[number], scores, floor)
            else:
                near = np.flatnonzero(scores > floor)
            if len(near):
                yield tile, near

    def _batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[start : start + self._batch] for start in range(0, len(rows), self._batch))

    def _meeting(self, queries: Matrix, items: Matrix) -> Meet:
        find_candidates = None

        def meet(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nonlocal find_candidates
            find_candidates = find_candidates or self._filter.against(items, self.limit)
            i, j, sure = find_candidates(batch := queries[rows])
            if len(close := np.flatnonzero(~sure)):
                sure[close] = squares_between(batch, i[close], items, j[close]) <= self.limit
                return i[sure], j[sure]
            return i, j

        return meet


def _fit_shape(shape: tuple[int, int], values_per_row: float, budget: float) -> tuple[int, int]:
    """Shrink a filter's shape until its pairs take half the budget, and its rows the rest."""
    for_pairs = math.sqrt(budget / 2 / (_PAIR_BYTES * shape[0] * shape[1]))
    for_rows = budget / 2 / (_VALUE_BYTES * (values_per_row + 2) * sum(shape))
    queries, items = (max(1, int(side * min(1, for_pairs, for_rows))) for side in shape)
    return queries, items
