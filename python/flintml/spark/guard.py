"""Kills this process if it freezes, for when nothing else is there to watch it."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

_TICKS = 10

# It counts silent ticks, so a pause of the whole machine costs only one. It leaves when its input
# closes, which also happens if this process dies.
_GUARD = """
import os, select, signal, sys
ticks, seconds, worker = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
while any(select.select([0], [], [], seconds)[0] for _ in range(ticks)):
    if not os.read(0, 65536):
        sys.exit()
os.kill(worker, signal.SIGKILL)
sys.exit(f"flintml killed worker {worker}, frozen for longer than spark.flintml.heartbeatTimeout.")
"""


@contextlib.contextmanager
def guarded(seconds: float) -> Iterator[None]:
    """Inside, the process ends once its threads have not run for ``seconds``."""
    tick, over = seconds / _TICKS, threading.Event()
    command = [sys.executable, "-IS", "-c", _GUARD, *map(str, (_TICKS, tick, os.getpid()))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as guard:

        def reassure() -> None:
            assert guard.stdin is not None
            with contextlib.suppress(BrokenPipeError):
                while not over.wait(tick):
                    guard.stdin.write(b".")

        thread = threading.Thread(target=reassure, name="flintml-guard", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            guard.kill()  # It may still be starting.
