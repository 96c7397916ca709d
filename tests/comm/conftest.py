import threading
import time

import psutil
import pytest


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
