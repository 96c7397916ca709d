"""Kills this process if it freezes, for when nothing else is there to watch it."""

import contextlib
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from flintml.comm import gil
from flintml.comm.deadline import Deadline
from flintml.errors import CollectiveTimeoutError

_TICKS = 10
_POLL_SECONDS = 0.01
_SPARKS_MAIN = "main", "pyspark.worker"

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
def guarded(seconds: float, gil_seconds: float) -> Iterator[Callable[[float], None]]:
    """Kill this process if its threads do not run for ``seconds``, until Spark's task has ended.

    Under ``gil.held`` the limit is ``gil_seconds``. It yields a function that limits the time for
    all that is left of the task.
    """
    tick = seconds / _TICKS
    over = threading.Event()
    limits = _TICKS, math.ceil(min(gil_seconds / tick, sys.maxsize))
    command = [sys.executable, "-IS", "-c", _GUARD, *map(str, (tick, os.getpid(), *limits))]
    guard = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
    caller = threading.get_ident()
    task = _task_of(caller)
    deadline = Deadline(math.inf, "")

    def finish_within(seconds: float) -> None:
        nonlocal deadline
        deadline = Deadline(seconds, "for a rank's output (spark.flintml.timeout)")

    def tell(news: bytes) -> None:
        assert guard.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            guard.stdin.write(news)

    def reassure() -> None:
        with guard:
            try:
                while not over.wait(min(tick, deadline.tick())):
                    tell(b".")
                while task is not None and _task_of(caller) is task:
                    time.sleep(min(_POLL_SECONDS, deadline.tick()))
                    tell(b".")
            except CollectiveTimeoutError as error:
                print(f"flintml ends worker {os.getpid()}. {error}", file=sys.stderr, flush=True)
                os._exit(1)
            guard.kill()  # It may still be starting.

    thread = threading.Thread(target=reassure, name="flintml-guard", daemon=True)
    thread.start()
    try:
        with gil.watched_by(lambda held: tell(b"(" if held else b")")):
            yield finish_within
    finally:
        over.set()
        if task is None:
            thread.join()


def _task_of(thread: int) -> FrameType | None:
    """The call in which that thread serves one of Spark's tasks. It outlasts our last output."""
    frame = sys._current_frames().get(thread)
    while frame and (frame.f_code.co_name, frame.f_globals.get("__name__")) != _SPARKS_MAIN:
        frame = frame.f_back
    return frame
