"""Calls that hold the GIL, during which no thread of the process can send a heartbeat.

cuVS never releases it. So whatever watches this process is told before such a call, and waits
for ``GroupConfig.gil_timeout`` in place of the heartbeat's timeout.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator

# Called with True before such a call, when it returns only once it will wait, and False after.
Watcher = Callable[[bool], None]

_watchers: list[Watcher] = []
_turn = threading.RLock()  # Such calls could not overlap anyway.
_depth = 0


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Inside, ``watcher`` is told of each call that holds the GIL."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Mark a library's call that may hold the GIL for long. It also serves as a decorator."""
    global _depth
    with _turn, contextlib.ExitStack() as afterwards:
        for watcher in [] if _depth else _watchers.copy():
            afterwards.callback(watcher, False)
            watcher(True)
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1
