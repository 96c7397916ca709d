"""Count what Python, NumPy and Numba allocate."""

import contextlib
import tracemalloc


@contextlib.contextmanager
def tracing():
    """Enter and leave while no kernel runs: CPython can crash if another thread allocates then."""
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def traced(work):
    """The result of ``work``, and the most bytes that it held."""
    with tracing():
        return work(), tracemalloc.get_traced_memory()[1]
