"""Keeps checkpoints on a thread of its own, so that no rank waits for a file system."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable

_REST_PER_WRITE = 20  # Ranks pace themselves by the sending alone, which is far quicker.

_log = logging.getLogger("flintml")


class AsyncCheckpointWriter:
    """Calls ``keep`` on a thread. A checkpoint that still waits when the next comes is dropped."""

    def __init__(self, keep: Callable[[bytes], None]) -> None:
        self._keep = keep
        self._latest: deque[bytes] = deque(maxlen=1)
        self._woken = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="flintml-checkpoints", daemon=True)
        self._thread.start()

    def offer(self, data: bytes) -> None:
        self._latest.append(data)
        self._woken.set()

    def drop(self) -> None:
        """Forget the checkpoint that waits, since the fit has ended."""
        self._latest.clear()

    def close(self) -> None:
        """Return once the latest checkpoint is kept."""
        self._closed.set()
        self._woken.set()
        self._thread.join()

    def _run(self) -> None:
        quickest = float("inf")
        while self._latest or not self._closed.is_set():
            self._woken.wait(0 if self._latest or self._closed.is_set() else None)
            self._woken.clear()
            with contextlib.suppress(IndexError):
                quickest = min(quickest, self._write(self._latest.pop()))
                self._closed.wait(_REST_PER_WRITE * quickest)

    def _write(self, data: bytes) -> float:
        started = time.monotonic()
        try:
            self._keep(data)
        except Exception as error:
            _log.warning("The fit goes on, but a checkpoint could not be kept: %r", error)
        return time.monotonic() - started
