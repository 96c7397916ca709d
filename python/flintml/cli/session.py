"""The Spark session of a command."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from flintml.errors import FlintError

_QUIET = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}


@contextlib.contextmanager
def session(command: str, settings: dict[str, str], log_level: str) -> Iterator[SparkSession]:
    """A quiet Spark session for the named command, which stops when the block ends."""
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise FlintError("Spark needs Java. Install Java 17 or 21, or set JAVA_HOME.")
    if python := settings.get("spark.pyspark.python"):  # Only spark-submit reads this setting.
        os.environ["PYSPARK_PYTHON"] = python
    builder = SparkSession.builder.appName(f"flintml {command}").config(map={**_QUIET, **settings})
    try:
        spark = builder.getOrCreate()
    except (Py4JJavaError, PySparkException) as error:
        cause = str(getattr(error, "java_exception", error)).strip().partition("\n")[0]
        raise FlintError(
            f"Spark could not start: {cause}\nCheck the master, the settings and JAVA_HOME."
        ) from error
    try:
        spark.sparkContext.setLogLevel(log_level)
        yield spark
    finally:
        spark.stop()
