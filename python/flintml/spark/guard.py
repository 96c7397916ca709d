"""Kills this process if it freezes, for when nothing else is there to watch it."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator

# It leaves when its input closes, which also happens if this process dies.
_GUARD = """
import os, select, signal, sys
while select.select([0], [], [], float(sys.argv[1]))[0]:
    if not os.read(0, 65536):
        sys.exit()
os.kill(int(sys.argv[2]), signal.SIGKILL)
"""


@contextlib.contextmanager
def guarded(seconds: float) -> Iterator[Callable[[], object]]:
    """Call the function that this yields more often than ``seconds``."""
    command = [sys.executable, "-IS", "-c", _GUARD, str(seconds), str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as guard:
        pipe = guard.stdin
        assert pipe is not None
        yield lambda: pipe.write(b".")
