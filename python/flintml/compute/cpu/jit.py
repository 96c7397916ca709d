"""Declares kernels. A wheel has their machine code, and Numba compiles any that it lacks."""

import atexit
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from flintml.comm import liveness
from flintml.compute.cpu.aot import loader
from flintml.compute.cpu.signatures import TupleType, declared_signatures, describe, match

F = TypeVar("F", bound=Callable[..., Any])

# Tests set it, so that a call that a wheel would have to compile for is an error.
_CHECK_TYPES = bool(os.environ.get("FLINTML_CHECK_KERNEL_TYPES"))

declared: list["CpuKernel"] = []
_unregistered: list[Callable[..., Any]] = []
_registering = threading.Lock()


class CpuKernel:
    """A function of arrays and numbers that runs as machine code, without the GIL."""

    def __init__(self, function: Callable[..., Any], fastmath: set[str]) -> None:
        self.function = function
        self.fastmath = fastmath
        self.name = f"{function.__module__}.{function.__name__}"
        self._entries: list[Callable[[tuple], Any]] = []

    @functools.cached_property
    def signatures(self) -> list[TupleType]:
        return declared_signatures(self.function)

    def call(self, *arguments: Any) -> Any:
        for entry in self._entries:
            if (result := entry(arguments)) is not NotImplemented:
                return result
        if not (self._precompiled or _CHECK_TYPES):
            return self._dispatcher(*arguments)
        found = match(self.signatures, arguments)
        if found is None and _CHECK_TYPES:
            raise TypeError(
                f"The annotations of {self.name} do not allow {describe(arguments)}, so a wheel "
                "would lack its code. Convert the arguments, or see docs/dev/kernels.md."
            )
        if found is None:
            return self._dispatcher(*arguments)
        signature, conformed = found
        if not self._precompiled:
            return self._dispatcher(*conformed)
        self._entries.append(entry := loader.load(self.name, signature))
        result = entry(arguments)
        assert result is not NotImplemented, "the code and its signature disagree"
        return result

    @functools.cached_property
    def _precompiled(self) -> bool:
        return self.name in loader.find_code().kernels

    @functools.cached_property
    def _dispatcher(self) -> Callable[..., Any]:
        import numba

        prepare_numba()
        compiler = numba.njit(nogil=True, cache=True, fastmath=self.fastmath or False)
        try:
            return compiler(self.function)
        except RuntimeError:  # Neither the install nor the home folder can be written.
            numba.config.CACHE_DIR = _spare_cache_folder()  # type: ignore[attr-defined]
            return compiler(self.function)


def kernel(function: F) -> F:
    """Make a kernel, whose sums may be reordered into SIMD lanes. NaN and infinity still work."""
    return _declare(function, fastmath={"reassoc", "contract"})


def strict_kernel(function: F) -> F:
    """Make a kernel that does its arithmetic as written, so its sums' bits are reproducible."""
    return _declare(function, fastmath=set())


def _declare(function: F, fastmath: set[str]) -> F:
    declared.append(own := CpuKernel(function, fastmath))
    return cast(F, functools.wraps(function)(liveness.long_running(own.call)))


def inline(function: F) -> F:
    """Let kernels call a plain function. Numba's cache does not notice that function's edits."""
    _unregistered.append(function)
    return function


def prepare_numba() -> None:
    """Import Numba, and tell it of the instructions and the inline functions declared so far."""
    import numba

    import flintml.compute.cpu.lowering  # noqa: F401

    with _registering:
        report_compiling()
        while _unregistered:
            numba.extending.register_jitable(forceinline=True)(_unregistered.pop())


@functools.cache
def report_compiling() -> None:
    """From now on, note in the thread's ``Liveness`` when Numba compiles, for any library."""
    from numba.core import event

    class CompileListener(event.Listener):
        def on_start(self, _: Any) -> None:
            liveness.current.get().compilations.append(None)

        def on_end(self, _: Any) -> None:
            del liveness.current.get().compilations[-1:]  # It may have begun before this listener.

    event.register("numba:compile", CompileListener())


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
