"""Calls to Spark's internals that a job can do without. Hosted platforms run their own forks."""

import functools
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pyspark.errors import PySparkException

F = TypeVar("F", bound=Callable[..., Any])

_log = logging.getLogger("flintml")


def or_else(fallback: Any) -> Callable[[F], F]:
    """Make a function return ``fallback`` if the JVM refuses it. It must run no Spark job."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if not _is_refusal(error):
                    raise
                _log.debug("This Spark does not allow %s: %s", function.__name__, error)
                return fallback

        return cast(F, call)

    return decorate


def _is_refusal(error: Exception) -> bool:
    from py4j.protocol import Py4JError  # pyspark-client, which imports this module, lacks it.

    lacks_class = isinstance(error, TypeError) and "JavaPackage" in str(error)
    return lacks_class or isinstance(error, Py4JError | PySparkException)
