"""The Spark session of a test: local or on the hosts of ci/cluster, and classic or Connect."""

import contextlib
import os
from pathlib import Path

ON_HOSTS = "FLINTML_CLUSTER" in os.environ
SLOTS = int(os.environ.get("FLINTML_TEST_SLOTS", 4))  # of a local session

# On small data the JVM's optimising compiler costs far more than it saves. Verifying Spark's
# classes and collecting to make room for them are a quarter of a JVM's start.
QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC "
    "-XX:MetaspaceSize=256m -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
QUIET = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
WORKER_PATH = os.pathsep.join(
    str(Path(__file__).parents[2] / part) for part in ("tests/support/warm", "")
)


@contextlib.contextmanager
def session(settings, connect=False):
    """On the hosts it has three slots, and the Connect server has its own settings."""
    from pyspark.sql import SparkSession

    if connect and not ON_HOSTS:
        from tests.integration.connect.server import connected

        with connected(settings) as spark:
            yield spark
        return
    if connect:
        from testbed.cluster import CONNECT_URL

        spark = SparkSession.builder.remote(CONNECT_URL).getOrCreate()
        spark.conf.set("spark.flintml.progress", "off")
    else:
        builder = SparkSession.builder
        if ON_HOSTS:  # The application starts only once it has all its executors.
            builder.config("spark.cores.max", 3).config("spark.executor.cores", 1)
            builder.config("spark.scheduler.minRegisteredResourcesRatio", 1)
        else:
            builder.master(f"local[{SLOTS}]")
        spark = builder.config(map=settings).getOrCreate()
        spark.sparkContext.setLogLevel("OFF")
    try:
        yield spark
    finally:
        spark.stop()
