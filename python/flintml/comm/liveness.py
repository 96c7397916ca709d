"""A rank's signs of progress, which tell a slow rank from a stuck one."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_BUSY_SHARE = 0.02  # of one core: well above what heartbeats take


class Liveness:
    """A rank's count of progress. Work adds to ``steps``, and the heartbeat's thread reads it."""

    def __init__(self) -> None:
        self.steps = 0
        self.kernels: list[None] = []  # A list, because threads append and pop atomically.
        self.compilations: list[None] = []
        self.awaited: str | None = None
        self._seen = 0, time.monotonic(), time.process_time()
        self._still = 0.0

    @contextlib.contextmanager
    def awaiting(self, what: str) -> Iterator[None]:
        """Mark a wait for something outside the group, which never counts as being stuck."""
        self.awaited = what
        try:
            yield
        finally:
            self.steps += 1
            self.awaited = None

    def stepping(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.steps += 1
            yield item

    def measure_stillness(self, interval: float) -> float:
        """Seconds without progress. A pause of this whole process counts as two intervals."""
        steps, then, cpu_then = self._seen
        self._seen = _, now, cpu = self.steps, time.monotonic(), time.process_time()
        computing = self.kernels and cpu - cpu_then > _BUSY_SHARE * (now - then)
        moved = computing or self._seen[0] != steps
        self._still = 0.0 if moved else self._still + min(now - then, 2 * interval)
        return self._still


# Outside a rank, steps go to one that nobody watches.
current: ContextVar[Liveness] = ContextVar("liveness", default=Liveness())  # noqa: B039


def long_running(function: F) -> F:
    """Decorate a computation that surely ends but takes no steps: CPU time counts as progress."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        liveness = current.get()
        liveness.kernels.append(None)
        try:
            return function(*args)
        finally:
            liveness.steps += 1
            liveness.kernels.pop()

    return cast(F, call)
