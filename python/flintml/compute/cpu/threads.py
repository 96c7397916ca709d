"""A rank's own threads."""

import contextlib
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from flintml.comm import liveness
from flintml.compute.memory.blocks import Submit, at_once

T = TypeVar("T")

MAX_FED_THREADS = 8  # More would only wait for the one that reads.


def on_threads(work: Callable[[int], T], threads: int) -> list[T]:
    """Call ``work`` with each thread's number."""
    if threads == 1:
        return [work(0)]
    with ThreadPoolExecutor(
        threads, initializer=liveness.current.set, initargs=(liveness.current.get(),)
    ) as pool:
        return list(pool.map(work, range(threads)))


@contextlib.contextmanager
def behind(threads: int) -> Iterator[Submit]:
    """Yield a function that has other threads do a piece of work, while this one reads on.

    They are at most a few pieces behind, and done when the block ends. With one thread, the work
    is done at once.
    """
    if threads == 1:
        yield at_once
        return
    threads = min(threads, MAX_FED_THREADS)
    pending: deque[Future] = deque()

    def submit(work: Callable[[], object]) -> None:
        if len(pending) == 2 * threads:
            pending.popleft().result()
        pending.append(pool.submit(work))

    with blas_threads(1), ThreadPoolExecutor(threads) as pool:  # BLAS's idle threads would spin.
        yield submit
        for future in pending:
            future.result()


def blas_threads(count: int) -> AbstractContextManager:
    """Limit BLAS and OpenMP to ``count`` threads, within a ``with`` block."""
    return _pools(len(sys.modules)).limit(limits=count)


@functools.lru_cache(maxsize=1)
def _pools(modules: int) -> ThreadpoolController:
    """Looking for libraries takes milliseconds, and only an import brings new ones."""
    return ThreadpoolController()
