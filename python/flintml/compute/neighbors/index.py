"""The interface of a nearest-neighbor index, and its results."""

from typing import NamedTuple, Protocol

import numpy as np

from flintml.compute.block import Matrix


class Found(NamedTuple):
    """The scores and rows of a search, each queries × k, with the lowest score first.

    Where there are too few items, a row is -1 and a score is infinite.
    """

    scores: np.ndarray
    rows: np.ndarray


class Index(Protocol):
    """Finds each query's k best among one rank's items."""

    keys: np.ndarray  # an int64 for each item. A tie goes to the lower.

    def search(self, queries: Matrix, k: int) -> Found: ...


def nothing_found(queries: int, k: int) -> Found:
    return Found(np.full((queries, k), np.inf), np.full((queries, k), -1))


def best_of(k: int, scores: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The same three arrays, with each query's k best candidates in order."""
    order = np.lexsort((rows, keys, scores))[:, :k]
    return [np.take_along_axis(array, order, 1) for array in (scores, keys, rows)]


def in_order(k: int, found: Found, keys: np.ndarray) -> Found:
    scores, _, rows = best_of(k, found.scores, keys[found.rows], found.rows)
    return Found(scores, rows)
