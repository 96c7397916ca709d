"""Locks that can say who holds them."""

import logging
import math
import sys
import threading
import time
import traceback

_log = logging.getLogger("flintml")


class WatchedLock:
    """A reentrant lock. A thread that has waited for ``timeout`` logs the holder, and waits on."""

    timeout = math.inf  # spark.flintml.lockTimeout, as the latest fit in this process read it

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._holder: threading.Thread | None = None
        self._depth = 0

    def acquire(self) -> bool:
        if not self._is_owned():
            started = time.monotonic()
            while not self._lock.acquire(timeout=min(self.timeout, threading.TIMEOUT_MAX)):
                self._report(time.monotonic() - started)
            self._holder = threading.current_thread()
        self._depth += 1
        return True

    def release(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._holder = None
            self._lock.release()

    __enter__ = acquire
    __exit__ = release

    def locked(self) -> bool:  # threading.Condition needs this from Python 3.14 on.
        return self._lock.locked()

    def _is_owned(self) -> bool:  # threading.Condition asks by this name.
        return self._holder is threading.current_thread()

    def _report(self, waited: float) -> None:
        if (holder := self._holder) is not None:
            _log.warning(
                "Thread %r has waited %.1f s for %s (spark.flintml.lockTimeout), and waits on. "
                "Thread %r holds it, at:\n%s",
                threading.current_thread().name,
                waited,
                self._name,
                holder.name,
                stack_of(holder),
            )


def watched_condition(name: str) -> threading.Condition:
    """A condition on a ``WatchedLock``. Wait on it only while holding it once."""
    return threading.Condition(WatchedLock(name))  # type: ignore[arg-type]


def stack_of(thread: threading.Thread) -> str:
    """Format a thread's innermost frames, or nothing if it has ended."""
    frame = sys._current_frames().get(thread.ident or 0)
    return "".join(traceback.format_stack(frame, limit=12)) if frame else ""
