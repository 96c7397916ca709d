"""What saving and loading need of a folder on Spark's file system."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame

# Options of Spark's Parquet reader, which would otherwise take a damaged page's values.
VERIFIED = {"parquet.page.verify-checksum.enabled": "true"}


class Folder(ABC):
    """A folder on Spark's file system, which need not exist.

    Its ``str`` is its path, and its errors are ``ModelFileError``.
    """

    renames_at_once: bool
    # Whether a move writes every file anew, so that a first save had better go straight there.
    rewrites_to_move = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def beside(self, name: str) -> Any:
        """A sibling folder. Its errors name this one, which is the one that the user knows."""

    @abstractmethod
    def child(self, name: str) -> Any:
        """A folder inside this one, at any depth."""

    @abstractmethod
    def names(self) -> list[str]:
        """The visible names in it."""

    @abstractmethod
    def delete_if_empty(self) -> None: ...

    def as_typed(self) -> str:
        """The path, with a scheme only if the user gave one. A custom stage may ``open`` it."""
        return str(self)

    def can_copy(self) -> bool:
        """Whether ``copy_to`` would keep all that is in it."""
        return True

    @abstractmethod
    def names_beside(self, pattern: str) -> list[str]:
        """The siblings' names that match a regular expression."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def has(self, child: str) -> bool: ...

    @abstractmethod
    def mark(self, child: str) -> None:
        """Make ``has(child)`` true."""

    @abstractmethod
    def delete(self, child: str, whole: bool = False) -> None: ...

    @abstractmethod
    def fetch(self, child: str, into: Path) -> Path:
        """Where Python can read a file, or a folder's visible files. They may not exist."""

    @abstractmethod
    def write_model(self, folder: Path) -> None:
        """Copy a local model's folder into this one, which need not exist."""

    @abstractmethod
    def write_frame(self, child: str, frame: DataFrame) -> None:
        """Have the executors write Parquet."""

    @abstractmethod
    def read_frame(self, child: str) -> DataFrame: ...

    @abstractmethod
    def move_to(self, target: Any) -> None: ...

    @abstractmethod
    def copy_to(self, target: Any) -> None: ...

    @abstractmethod
    def remove(self) -> None: ...


def literal(path: str) -> str:
    """Escape a path for Spark's readers, which take a pattern."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)
