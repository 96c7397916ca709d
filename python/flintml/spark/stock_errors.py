"""Makes flintml's errors instances of what pyspark raises for the same fault.

So a script's ``except AnalysisException`` around the load of a missing model still catches it. The
type depends on the fault, or that script would take a store that is down for a missing model.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from pyspark import errors

from flintml.errors import InvalidDataError, InvalidParamError, ModelFileError
from flintml.spark.classic.errors import py4j_errors

_MISSING, _TAKEN, _WRONG_CLASS = "PATH_NOT_FOUND", "PATH_ALREADY_EXISTS", "WRONG_CLASS"
_TYPES = {
    _MISSING: "AnalysisException",
    _TAKEN: "AnalysisException",
    _WRONG_CLASS: "IllegalArgumentException",
}


class WrongClassError(ValueError):
    """A folder holds another class than the one that was asked to load it."""


@contextlib.contextmanager
def as_illegal_arguments() -> Iterator[None]:
    """Make an error about a column or param an ``IllegalArgumentException`` too, as in MLlib."""
    try:
        yield
    except (InvalidDataError, InvalidParamError) as error:
        connect = sys.modules.get("pyspark.errors.exceptions.connect")
        stock = (connect or errors).IllegalArgumentException(str(error))
        raise also(error, stock) from error.__cause__


def also(ours: BaseException, stock: Exception) -> BaseException:
    """Our error, with the type and the members of pyspark's as well."""
    if isinstance(ours, type(stock)):
        return ours
    types: Any = getattr(ours, "_own_type", type(ours)), type(stock)
    kind: Any = _of_both_types(*types)
    both = kind.__new__(kind)
    vars(both).update(vars(ours) | vars(stock))
    both.args = ours.args
    return both.with_traceback(ours.__traceback__)


@functools.cache
def _of_both_types(ours: type, stock: type) -> type:
    members = {
        "__module__": ours.__module__,
        "__str__": Exception.__str__,
        "__reduce__": lambda error: (ours, error.args),  # pyspark's may hold a JVM's object.
        "_own_type": ours,
    }
    return type(ours.__name__, (ours, stock), members)


@contextlib.contextmanager
def as_pyspark_errors(failure: str) -> Iterator[None]:
    """Give a ``ModelFileError`` the type that pyspark raises for the same fault.

    The error of a stock stage becomes a ``ModelFileError`` whose text starts with ``failure``.
    """
    try:
        yield
    except _SparkFileError:
        raise
    except ModelFileError as error:
        built = _build(str(error), _fault(error.__cause__))
        raise built.with_traceback(error.__traceback__) from error.__cause__
    except spark_errors() as error:
        cause = str(getattr(error, "java_exception", error)).partition("\n\nJVM stacktrace")[0]
        raise _build(f"{failure}: {cause}", _fault(error)) from error


def spark_errors() -> tuple[type[Exception], ...]:
    """What a failed call of Spark raises, in either kind of session."""
    return errors.PySparkException, *py4j_errors()


def _fault(cause: BaseException | None) -> str | None:
    if isinstance(cause, errors.AnalysisException) and _MISSING in str(cause):
        return _MISSING
    kinds = {FileNotFoundError: _MISSING, FileExistsError: _TAKEN, WrongClassError: _WRONG_CLASS}
    return kinds.get(type(cause))  # type: ignore[arg-type]


class _SparkFileError(ModelFileError):
    """A file error with the members that scripts read from pyspark's and Py4J's errors."""

    _sql_state = _stacktrace = _origin = None

    def __init__(self, message: str, fault: str | None) -> None:
        OSError.__init__(self, message)
        errors.PySparkException.__init__(self, message)  # type: ignore[arg-type]
        self.desc = self.errmsg = message
        self._fault = fault

    def __str__(self) -> str:
        return self.desc

    def __reduce__(self) -> tuple:
        return _build, (self.desc, self._fault)

    def getCondition(self) -> str | None:
        return self._fault if self._fault in (_MISSING, _TAKEN) else None

    @property
    def java_exception(self) -> Any:
        return getattr(self.__cause__, "java_exception", self)

    getErrorClass = getCondition
    getMessage = toString = __str__


def _build(message: str, fault: str | None) -> ModelFileError:
    name = _TYPES.get(fault or "", "PySparkException")
    bases = [getattr(errors, name), *py4j_errors()]  # Spark 3.5 raises the latter for most.
    if fault and (captured := sys.modules.get("pyspark.errors.exceptions.captured")):
        bases.insert(0, getattr(captured, name))  # the name that tracebacks show
    if connect := sys.modules.get("pyspark.errors.exceptions.connect"):
        names = [name] if fault else []
        if fault in (_TAKEN, None):  # As the server's IOException arrives.
            names += ["UnknownException", "SparkConnectGrpcException"]
        bases[:0] = [getattr(connect, each) for each in names if hasattr(connect, each)]
    return _combined(*bases)(message, fault)


@functools.cache
def _combined(*bases: type) -> type:
    return type("ModelFileError", (_SparkFileError, *bases), {"__module__": "flintml.errors"})
