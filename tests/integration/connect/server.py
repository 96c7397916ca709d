"""A real Connect server on loopback. It is a process of its own, so no JVM is in a test's reach."""

import contextlib
import json
import os
import socket
import subprocess
import sys

from tests.support.sessions import SLOTS

# It stops when its input closes, which also happens if the tests are killed.
SERVE = """
import json, os, sys
import pyspark
from pyspark.sql import SparkSession
os.environ["SPARK_HOME"] = pyspark.__path__[0]
spark = SparkSession.builder.config(map=json.loads(sys.argv[1])).getOrCreate()
spark.sparkContext.setLogLevel("OFF")
print("ready", flush=True)
sys.stdin.read()
spark.stop()
"""


@contextlib.contextmanager
def serving(settings):
    """Yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "spark.master": os.environ.get("FLINTML_CONNECT_MASTER", f"local[{SLOTS}]"),
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
        **settings,
    }
    # The client's PYTHONPATH may name another pyspark, which is the point of setting it.
    hidden = "PYTHONPATH", "SPARK_HOME", "SPARK_CONNECT_MODE_ENABLED", "SPARK_REMOTE"
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment["SPARK_SCALA_VERSION"] = "2.13"  # for executors in processes of their own
    command = [sys.executable, "-c", SERVE, json.dumps(settings)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as server:
        assert "ready\n" in iter(server.stdout.readline, ""), "The server did not start."
        yield f"sc://127.0.0.1:{port}"


@contextlib.contextmanager
def connected(settings):
    from pyspark.sql import SparkSession

    with serving(settings) as url:
        spark = SparkSession.builder.remote(url).getOrCreate()
        spark.url = url
        yield spark
        spark.stop()
