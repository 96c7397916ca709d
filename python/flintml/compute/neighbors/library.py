"""What we ask of FAISS and of cuVS. Both see only float32 rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np


class LibraryIndex(ABC):
    """A FAISS or cuVS index, which shortlists rows by squared distance or by product."""

    @abstractmethod
    def build(self, rows: np.ndarray) -> None: ...

    @abstractmethod
    def search(self, queries: np.ndarray, count: int, params: Mapping[str, Any]) -> np.ndarray:
        """Return queries × count candidate rows, in any order, with any fillers and repeats."""

    @abstractmethod
    def rows(self) -> np.ndarray:
        """Return the rows that the index was built of."""

    @abstractmethod
    def most_effort(self) -> dict[str, int]:
        """Return the most that is of use for each of the algorithm's ``EFFORTS``."""

    @abstractmethod
    def dump(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def restore(self, arrays: Mapping[str, np.ndarray], num_features: int) -> None:
        """Restore the index from the arrays that ``dump`` gave, flattened."""


def widen(x: np.ndarray, multiple: int) -> np.ndarray:
    """Pad rows to a multiple of columns with zeros, which change no score."""
    missing = -x.shape[1] % multiple
    return np.pad(x, [(0, 0), (0, missing)]) if missing else np.ascontiguousarray(x)
