"""Lets one save at a time change a path, on file systems that have no atomic create.

A writer puts a claim of its own in a folder beside the path, and then lists that folder. Of two
writers at least one sees the other, so it withdraws and tries again. Claims are named by their
time and renewed, so that those of a killed driver expire.
"""

from __future__ import annotations

import contextlib
import random
import threading
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flintml.errors import ModelFileError
from flintml.formats.metadata import hidden_name

if TYPE_CHECKING:  # Local metadata is read without pyspark.
    from flintml.spark.storage.folder import Folder

_LEASE_SECONDS = 60.0
_WAIT_SECONDS = 900.0
_TRIES = 3

_abandoned: set[str] = set()  # This process's claims that it could not delete. None holds a path.


@contextlib.contextmanager
def exclusive(target: Folder) -> Iterator[None]:
    """Wait until no other save is changing the target, and keep others out inside the block."""
    claims = _Claims(target.beside(hidden_name(target.name, "lock")))
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(_LEASE_SECONDS / 6):
            with contextlib.suppress(ModelFileError):
                claims.add()

    renewer = threading.Thread(target=renew, name="flintml-lease", daemon=True)
    try:
        _acquire(claims, target)
        renewer.start()
        yield
    finally:
        ended.set()
        if renewer.is_alive():
            renewer.join(_LEASE_SECONDS)
        with contextlib.suppress(Exception):  # They expire anyway.
            claims.withdraw()
            claims.folder.delete_if_empty()
        claims.abandon()


def _acquire(claims: _Claims, target: Folder) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    failures = 0
    pause = 0.1
    while time.monotonic() < deadline:
        try:
            claims.add()
            if claims.are_alone():
                return
            claims.withdraw()
            failures = 0
        except ModelFileError:  # A writer that leaves may delete the folder under this one.
            if (failures := failures + 1) == _TRIES:
                raise
        time.sleep(random.SystemRandom().uniform(0, pause))  # Two scripts may set one seed.
        pause = min(2 * pause, 5)
    raise ModelFileError(
        f"Cannot write {target}: another save has been replacing it for {_WAIT_SECONDS:.0f} s, "
        f"as {claims.folder} shows. Save again when that has ended."
    )


class _Claims:
    """One writer's claims on a path.

    None is deleted while the writer holds the path, or a listing could miss them all.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._writer = uuid.uuid4().hex
        self._names: list[str] = []

    def add(self) -> None:
        self._names.append(name := f"{time.time_ns()}-{self._writer}")
        self.folder.mark(name)

    def are_alone(self) -> bool:
        found = self.folder.names()
        others = [name for name in found if name not in self._names]
        if self._names[-1] not in found or any(map(_is_live, others)):
            return False
        for name in others:
            self.folder.delete(name, whole=True)
        return True

    def withdraw(self) -> None:
        while self._names:
            self.folder.delete(self._names[-1], whole=True)
            self._names.pop()

    def abandon(self) -> None:
        _abandoned.update(self._names)


def _is_live(claim: str) -> bool:
    if claim in _abandoned:
        return False
    made = claim.partition("-")[0]
    return made.isdecimal() and abs(time.time() - int(made) / 1e9) < _LEASE_SECONDS
