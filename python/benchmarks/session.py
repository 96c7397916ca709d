"""The Spark application in which both sides run."""

import contextlib
import os
import sys
from collections.abc import Iterator

from pyspark.sql import DataFrame, SparkSession


def start_spark(heap: str = "8g") -> SparkSession:
    # A task has its own cores, so more BLAS threads would only slow MLlib down.
    os.environ.update(PYSPARK_PYTHON=sys.executable, OPENBLAS_NUM_THREADS="1")
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", heap)
    builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false")
    spark = builder.getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def require_native_blas(spark: SparkSession) -> None:
    assert spark._jvm is not None
    found = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
    if found != "JNIBLAS":
        sys.exit(
            f"MLlib would run on {found}, which is no fair match. Install native OpenBLAS: "
            "apt-get install libopenblas0-pthread libgfortran5"
        )


@contextlib.contextmanager
def cached(frame: DataFrame) -> Iterator[DataFrame]:
    frame.cache().count()
    try:
        yield frame
    finally:
        frame.unpersist(blocking=True)
