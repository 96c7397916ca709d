"""A rank's own threads."""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from flintml.comm import liveness

T = TypeVar("T")


def on_threads(work: Callable[[int], T], threads: int) -> list[T]:
    """Call ``work`` with each thread's number."""
    if threads == 1:
        return [work(0)]
    with ThreadPoolExecutor(
        threads, initializer=liveness.current.set, initargs=(liveness.current.get(),)
    ) as pool:
        return list(pool.map(work, range(threads)))


def blas_threads(count: int) -> AbstractContextManager:
    """Limit BLAS and OpenMP to ``count`` threads, within a ``with`` block."""
    return _pools(len(sys.modules)).limit(limits=count)


@functools.lru_cache(maxsize=1)
def _pools(modules: int) -> ThreadpoolController:
    """Looking for libraries takes milliseconds, and only an import brings new ones."""
    return ThreadpoolController()
