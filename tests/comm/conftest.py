import contextlib
import threading
import time

import psutil
import pytest

from flintml.comm.coordinator import Coordinator
from flintml.comm.invitation import Terms
from tests.comm.attempts import HOST, PATIENCE


@pytest.fixture(autouse=True)
def nothing_left_behind():
    """Every test here, however its ranks end, must leave no thread and no descriptor."""
    process = psutil.Process()
    threads, descriptors = set(threading.enumerate()), process.num_fds()
    yield
    limit = time.monotonic() + 20
    for thread in set(threading.enumerate()) - threads:
        thread.join(max(0, limit - time.monotonic()))
    assert set(threading.enumerate()) <= threads
    assert process.num_fds() <= descriptors


@pytest.fixture
def start():
    """Start a coordinator with these terms. It is closed when the test ends."""
    with contextlib.ExitStack() as stack:

        def start(size, log=lambda line: None, keep=lambda data: None, **terms):
            terms = Terms(**{"heartbeat": PATIENCE, "timeout": PATIENCE, **terms})
            coordinator = Coordinator(HOST, size, terms, log, keep)
            return stack.enter_context(contextlib.closing(coordinator))

        yield start
