"""Runs the probe on every executor, as far as that is possible.

Spark cannot be told where to run a task, so there are several rounds of them.
"""

import functools
import re
import uuid

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from flintml.cli.doctor import probe
from flintml.cli.doctor.probe import Facts
from flintml.errors import FlintError
from flintml.spark.classic.cluster import Cluster
from flintml.spark.classic.jar import items

_PAUSES = (0.0, 0.5, 2.0)  # of each round's tasks

_PROPERTY = "java_method('java.lang.System', 'getProperty', '{}')".format
# Python is not told which executor it serves, but that JVM's command line says.
_EXECUTOR = f"regexp_extract({_PROPERTY('sun.java.command')}, '--executor-id ([^ ]+)')"
_LOCAL = "driver"


def probe_executors(
    spark: SparkSession, cluster: Cluster, gpus: int | None
) -> tuple[dict[str, Facts], list[str]]:
    """The facts of each executor that ran a task, and the ids of those that ran none.

    ``gpus`` is how many each has to test, or None for all that it sees.
    """
    cloudpickle.register_pickle_by_value(probe)
    token = uuid.uuid4().hex
    seen: dict[str, Facts] = {}
    for round_, pause in enumerate(_PAUSES, 1):
        tasks = round_ * max(cluster.slots(), 1)
        rows = spark.range(0, tasks, 1, tasks).selectExpr(_EXECUTOR, _PROPERTY("java.version"))
        describe = functools.partial(probe.describe_task, token=token, gpus=gpus, pause=pause)
        for facts in rows.rdd.map(describe).collect():
            known = seen.setdefault(facts["executor"] or _LOCAL, facts)
            known["gpus"] |= facts["gpus"]
        missed = [name for name in _executor_ids(spark) if name not in seen]
        if not missed and tasks >= cluster.slots():  # More may have registered meanwhile.
            break
    return seen, missed


def _executor_ids(spark: SparkSession) -> list[str]:
    context = spark.sparkContext._jsc.sc()
    return [_LOCAL] if context.isLocal() else items(context.getExecutorIds())


def explain(error: Exception) -> str:
    """The cause of a check's failure, without the traces that Spark wraps around it."""
    text = str(error)
    if isinstance(error, FlintError):
        return text
    executor = re.search(r"\((\S+) executor (\d+)\)", text)
    where = f"Executor {executor[2]} on {executor[1]}" if executor else "An executor"
    remedy = "Point PYSPARK_PYTHON at a Python that every executor has"
    if match := re.search(r'Cannot run program "([^"]+)"', text):
        return f"{where} cannot start {match[1]}. {remedy}."
    if match := re.search(r"different version\W+(\d+)\W+(\d+)", text):
        return f"{where} has Python {match[1]}.{match[2]}. {remedy}, of the driver's version."
    text = str(getattr(error, "java_exception", None) or f"{type(error).__name__}: {error}")
    lines = [line.strip() for line in text.splitlines() if not re.match(r"\t|  File |    ", line)]
    return f"{' '.join(filter(None, lines))[:600]} The executors' logs may say more."
