"""The three questions that DBSCAN asks of a rank's rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from flintml.compute.block import Matrix
from flintml.compute.cpu.threads import on_threads
from flintml.compute.dbscan.union_find import unite_pairs

T = TypeVar("T")

NOISE = -1
_RUN = 256  # queries in a row that go to one thread


class RadiusIndex(ABC):
    """An index of a rank's rows that counts, links and finds neighbors within a radius.

    Rows are neighbors if their squared distance is at most ``limit``. ``x`` has the given rows in
    ``order``, which puts near ones together, and items are numbered as in ``x``. Queries are
    answered faster if they are in such an order too.
    """

    x: Matrix
    order: np.ndarray

    def __init__(self, limit: float, threads: int) -> None:
        self.limit = limit
        self._threads = threads

    def __len__(self) -> int:
        return self.x.shape[0]

    def count(self, queries: Matrix, wanted: np.ndarray) -> np.ndarray:
        """Each query's number of neighbors, counted no further than ``wanted``."""

        def count_share(mine: np.ndarray) -> np.ndarray:
            self._count(queries, missing := wanted * mine)
            return np.maximum(missing, 0)

        return wanted - sum(self._share(len(wanted), count_share))

    def count_own(self, wanted: int) -> np.ndarray:
        return self.count(self.x, np.full(len(self), wanted))

    def link(
        self, queries: Matrix, nodes: np.ndarray, reach: np.ndarray, parents: np.ndarray
    ) -> None:
        """Unite each query's node with its neighbors, in a forest whose first nodes are the items.

        A query need only meet the first ``reach`` items, which lets a pair be tested just once.
        """

        def link_share(mine: np.ndarray) -> np.ndarray:
            self._link(queries, nodes, reach * mine, forest := parents.copy())
            return forest

        for forest in self._share(len(nodes), link_share):
            unite_pairs(parents, np.arange(len(forest)), forest)

    def nearest(self, queries: Matrix, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The square to each query's nearest neighbor and its label, or infinity and NOISE.

        A tie goes to the lower label.
        """
        squares, found = np.full(queries.shape[0], np.inf), np.full(queries.shape[0], NOISE)
        self._share(len(found), lambda mine: self._nearest(queries, mine, labels, squares, found))
        return squares, found

    def _share(self, queries: int, work: Callable[[np.ndarray], T]) -> list[T]:
        """Give each thread an array that is 1 for its own queries, and 0 for the rest."""
        if not (queries and len(self)) or self._threads == 1:
            return [work(np.ones(queries, np.int64))]
        owners = np.arange(queries) // _RUN % self._threads
        with threadpool_limits(1):
            return on_threads(lambda own: work((owners == own).astype(np.int64)), self._threads)

    # These skip a query whose entry in ``missing``, ``reach`` or ``mine`` is not positive.

    @abstractmethod
    def _count(self, queries: Matrix, missing: np.ndarray) -> None:
        """Subtract the neighbors from ``missing``."""

    @abstractmethod
    def _link(
        self, queries: Matrix, nodes: np.ndarray, reach: np.ndarray, parents: np.ndarray
    ) -> None: ...

    @abstractmethod
    def _nearest(
        self,
        queries: Matrix,
        mine: np.ndarray,
        labels: np.ndarray,
        squares: np.ndarray,
        found: np.ndarray,
    ) -> None: ...


def keep_nearer(
    squares: np.ndarray, found: np.ndarray, rows: np.ndarray, offers: np.ndarray, labels: np.ndarray
) -> None:
    """Take the offers that are better for these rows, which are distinct."""
    better = (offers < squares[rows]) | ((offers == squares[rows]) & (labels < found[rows]))
    squares[rows[better]], found[rows[better]] = offers[better], labels[better]
