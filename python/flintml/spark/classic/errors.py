"""Py4J's error types, for code that also runs where Py4J is not installed."""

from typing import Any


def py4j_errors() -> list[Any]:
    """The types that a failed call of the JVM raises. With pyspark-client there are none."""
    try:
        from py4j.protocol import Py4JJavaError
    except ImportError:
        return []
    return [Py4JJavaError]
