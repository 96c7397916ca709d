"""Checks that an executor has this version of flintml, before it unpickles anything of ours."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pyspark import cloudpickle

from flintml import __version__

F = TypeVar("F", bound=Callable[..., Any])

MISMATCH = "An executor cannot run flintml"  # how the error's text begins
_PROTOCOL = 4  # NumPy 1.26 cannot read the arrays that NumPy 2 pickles with protocol 5.


def checked(function: F) -> F:
    """Make a function check flintml's version on the executor that unpickles it.

    Wrap every function that goes to executors in this, outermost. It keeps the name and annotations
    that Spark reads. A worker unpickles it as ``function`` itself, or raises an ImportError that
    gives the remedy.
    """
    return cast(F, _Checked(function))


class _Checked:
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        with contextlib.suppress(ValueError):  # Some built-in functions have none.
            self.__signature__ = inspect.signature(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # Nested, so it travels by value. It must use no global of this module.
        def unpickle(wanted: str, heading: str, pickled: bytes) -> Any:
            import importlib
            import pickle
            import socket
            import sys

            def refusal(problem: str, remedy: str) -> ImportError:
                return ImportError(
                    f"{heading} {wanted}: {sys.executable} on {socket.gethostname()} {problem}. "
                    f"{remedy} on every executor, or point Spark at a Python that has it "
                    "(PYSPARK_PYTHON, spark.pyspark.python). See docs/guide/deploy.md."
                )

            try:
                package = importlib.import_module("flintml")
            except ImportError:
                package = None
            # Any folder of that name imports, as a package with nothing in it.
            found = getattr(package, "__version__", None)
            if found != wanted:
                problem = f"has flintml {found}" if found else "has no flintml"
                raise refusal(problem, f"Install flintml {wanted}")
            try:
                return pickle.loads(pickled)
            except ImportError as error:
                reason = " ".join(str(error).split()).rstrip(".")
                remedy = f"Install flintml {wanted} with its dependencies"
                raise refusal(f"fails to import what it needs ({reason})", remedy) from error

        # Pickled only now, since Spark notes the broadcasts that it meets while it pickles a task.
        return unpickle, (__version__, MISMATCH, cloudpickle.dumps(self._function, _PROTOCOL))
