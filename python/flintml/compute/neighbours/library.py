"""What we ask of FAISS and of cuVS. Both see only float32 rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from flintml.compute.cpu.jit import kernel
from flintml.compute.neighbours.dense import squared_distance
from flintml.compute.neighbours.index import Found


class LibraryIndex(ABC):
    """Scores are squared distances, or products with their sign turned."""

    @abstractmethod
    def build(self, rows: np.ndarray) -> None: ...

    @abstractmethod
    def search(self, queries: np.ndarray, k: int, params: Mapping[str, Any]) -> Found:
        """At least k candidates for each query, in any order."""

    @abstractmethod
    def most_effort(self) -> dict[str, int]:
        """For each of the algorithm's ``EFFORTS``, the most that is of use."""

    @abstractmethod
    def dump(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def restore(self, arrays: Mapping[str, np.ndarray], width: int) -> None:
        """From what ``dump`` gave, flattened."""


def widen(x: np.ndarray, multiple: int) -> np.ndarray:
    """Columns of zeros change no score."""
    missing = -x.shape[1] % multiple
    return np.pad(x, [(0, 0), (0, missing)]) if missing else np.ascontiguousarray(x)


def measure(items: np.ndarray, queries: np.ndarray, rows: np.ndarray, by_product: bool) -> Found:
    """Score a library's candidates afresh. Its fillers and repeats become -1."""
    rows = np.sort(rows.astype(np.int64))
    rows[(rows < 0) | (rows >= len(items)) | (np.diff(rows, prepend=-1) == 0)] = -1
    return Found(_scores(items, np.ascontiguousarray(queries, float), rows, by_product), rows)


@kernel
def _scores(
    items: np.ndarray, queries: np.ndarray, rows: np.ndarray, by_product: bool
) -> np.ndarray:
    scores = np.full(rows.shape, np.inf)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            if rows[i, j] >= 0 and by_product:
                item, total = items[rows[i, j]], 0.0
                for column in range(len(item)):
                    total -= queries[i, column] * item[column]
                scores[i, j] = total
            elif rows[i, j] >= 0:
                scores[i, j] = squared_distance(queries[i], items[rows[i, j]])
    return scores
