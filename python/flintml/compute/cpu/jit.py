"""Compiles kernels with Numba on first use, and keeps the result on disk."""

import atexit
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from flintml.comm.liveness import long_running

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered into SIMD lanes, but NaN and infinity keep their meaning.
_OPTIONS = {"nogil": True, "cache": True, "fastmath": {"reassoc", "contract"}}
_unregistered: list[Callable[..., Any]] = []
_registering = threading.Lock()


def kernel(function: F, **options: Any) -> F:
    """Compile a function with Numba at its first call.

    Numba is imported only by a process that runs a kernel, never by the driver.
    """
    compiled = functools.cache(lambda: _compile(function, _OPTIONS | options))

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return compiled()(*args)

    return cast(F, long_running(call))


def strict_kernel(function: F) -> F:
    """Make a kernel that does its arithmetic as written, so its sums' bits are reproducible."""
    return kernel(function, fastmath=False)


def inline(function: F) -> F:
    """Let kernels call a plain function. Numba's cache does not notice that function's edits."""
    _unregistered.append(function)
    return function


def _compile(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    import numba

    import flintml.compute.cpu.lowering  # noqa: F401

    with _registering:
        while _unregistered:
            numba.extending.register_jitable(forceinline=True)(_unregistered.pop())
    compiler = numba.njit(**options)
    try:
        return compiler(function)
    except RuntimeError:  # Neither the install nor the home folder can be written.
        numba.config.CACHE_DIR = _spare_cache_folder()  # type: ignore[attr-defined]
        return compiler(function)


def _spare_cache_folder() -> str:
    """A folder of this user's alone, since Numba runs what it finds there."""
    if spark_folder := os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0]:
        # Spark makes this one for the executor, and removes it afterwards.
        folder = os.path.join(spark_folder, f"flintml-kernels-{os.getuid()}")
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            if os.lstat(folder).st_uid == os.getuid():
                return folder
        except OSError:
            pass
    folder = tempfile.mkdtemp(prefix="flintml-kernels-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
