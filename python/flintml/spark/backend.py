"""Chooses the back end for a session: classic, or Spark Connect.

Each is imported only when it is needed, because pyspark-client lacks py4j, SparkContext and RDD,
and plain pyspark may lack gRPC.
"""

from pyspark.sql import Column, DataFrame, SparkSession

from flintml.spark.interface import Backend


def backend_of(spark: SparkSession) -> Backend:
    """The back end for this session."""
    if is_connect(spark):
        from flintml.spark.connect.backend import ConnectBackend

        return ConnectBackend(spark)
    from flintml.spark.classic.backend import ClassicBackend

    return ClassicBackend(spark)


def backend_for(df: DataFrame) -> Backend:
    """The back end for a DataFrame, after checking that it is one and that its session runs."""
    # In Spark 3.5, Connect's is no subclass of the classic one.
    if not (isinstance(df, DataFrame) or (is_connect(df) and type(df).__name__ == "DataFrame")):
        raise TypeError(f"Expected a Spark DataFrame, but got {type(df).__name__}.")
    backend = backend_of(df.sparkSession)
    backend.require_running()
    return backend


def is_connect(thing: SparkSession | DataFrame | Column) -> bool:
    """Whether a session, DataFrame or column belongs to Spark Connect."""
    return any(base.__module__.startswith("pyspark.sql.connect.") for base in type(thing).__mro__)
