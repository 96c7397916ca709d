"""Kills this process if it freezes, for when nothing else is there to watch it."""

import contextlib
import math
import os
import subprocess
import sys
import threading
from collections.abc import Iterator

from flintml.comm import gil

_TICKS = 10

# It counts silent ticks, so a pause of the whole machine costs only one. It leaves when its input
# closes, which also happens if this process dies. "(" and ")" enclose a call that holds the GIL.
_GUARD = """
import os, select, signal, sys
seconds, worker, *limits = float(sys.argv[1]), *map(int, sys.argv[2:])
held = False
while any(select.select([0], [], [], seconds)[0] for _ in range(limits[held])):
    if not (news := os.read(0, 65536)):
        sys.exit()
    if news := news.strip(b"."):
        held = news.endswith(b"(")
os.kill(worker, signal.SIGKILL)
setting = "timeout in a call that holds the GIL" if held else "heartbeatTimeout"
sys.exit(f"flintml killed worker {worker}, frozen for longer than spark.flintml.{setting}.")
"""


@contextlib.contextmanager
def guarded(seconds: float, gil_seconds: float) -> Iterator[None]:
    """Kill this process if, inside the block, its threads do not run for ``seconds``.

    Under ``gil.held`` the limit is ``gil_seconds``.
    """
    tick = seconds / _TICKS
    over = threading.Event()
    limits = _TICKS, math.ceil(min(gil_seconds / tick, sys.maxsize))
    command = [sys.executable, "-IS", "-c", _GUARD, *map(str, (tick, os.getpid(), *limits))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as guard:

        def tell(news: bytes) -> None:
            assert guard.stdin is not None
            with contextlib.suppress(BrokenPipeError):
                guard.stdin.write(news)

        def reassure() -> None:
            while not over.wait(tick):
                tell(b".")

        thread = threading.Thread(target=reassure, name="flintml-guard", daemon=True)
        thread.start()
        try:
            with gil.watched_by(lambda held: tell(b"(" if held else b")")):
                yield
        finally:
            over.set()
            thread.join()
            guard.kill()  # It may still be starting.
