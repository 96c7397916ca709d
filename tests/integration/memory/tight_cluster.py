"""Two executors of two cores, taken for containers with room for one rank each."""

import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
from pyspark import TaskContext
from pyspark.sql import SparkSession

from flintml.spark.classic.cluster import Cluster
from flintml.spark.resources.memory import MIB, Executor
from tests.integration.faults.fits import wait_for_slots
from tests.support.jobs import run


def executors_and_cpus(shard, comm):
    daemon = os.getppid()  # Each executor has one.
    return [own.tolist() for own in comm.allgather(np.array([daemon, TaskContext.get().cpus()]))]


spark = SparkSession.builder.getOrCreate()
wait_for_slots(spark, 4)
container = Executor(1024 * MIB, 2, 1, container=384 * MIB)
with mock.patch.object(Cluster, "describe_executor", return_value=container):
    rows = spark.range(0, 3_000_000, 1, 8).selectExpr("double(id) AS x")
    ranks, _ = run(rows, executors_and_cpus, ["x"])
Path("result.json").write_text(json.dumps(ranks))
