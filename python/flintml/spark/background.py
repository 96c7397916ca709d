"""Runs a call that may never return on a thread that can be left behind."""

import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

from flintml.comm.deadline import Deadline

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Run work on a daemon thread. A pool's thread would keep the process from ending."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="flintml-background", daemon=True).start()
    return future


def within(deadline: Deadline, work: Callable[[], T]) -> T:
    """Return what ``work`` returns, unless the deadline raises first."""
    future = in_thread(work)
    while not concurrent.futures.wait([future], deadline.tick()).done:
        pass
    return future.result()
