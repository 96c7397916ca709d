"""Sorts a classifier's scores inside the JVM, with the jar's ``ScoreCurve``."""

import contextlib
from collections.abc import Callable

import numpy as np
from py4j.java_gateway import JavaObject
from pyspark.sql import DataFrame

from flintml.solvers.tuning.curves import Binary
from flintml.spark.classic import jar

_RUN_ROWS = 1 << 19  # that a task sorts at once, in about 25 MB
_SAMPLES_PER_RANGE = 128


def curve_stretches(frame: DataFrame, metric: Binary, check: Callable[[int], None]) -> np.ndarray:
    """What ``Binary.join`` takes, for rows of a score, label, weight and fault.

    ``check`` must raise for a fault.
    """
    spark = frame.sparkSession
    assert spark._jvm is not None
    curve, spark_package = jar.new_object(spark, "ScoreCurve"), spark._jvm.org.apache.spark
    with contextlib.ExitStack() as cleanup:

        def stored(rdd: JavaObject) -> JavaObject:
            cleanup.callback(rdd.unpersist, False)
            return rdd.persist(spark_package.api.java.StorageLevels.MEMORY_AND_DISK)

        rows = frame._jdf.queryExecution().toRdd().toJavaRDD()
        runs = stored(rows.mapPartitions(curve.runs(_RUN_ROWS)))
        samples = _collect(runs.flatMap(curve.samples(_RUN_ROWS // _SAMPLES_PER_RANGE)))
        for fault in (sample[0] for sample in samples if sample[0] >= 0):
            check(int(fault))
        if not samples:
            return np.empty((0, 5))
        scores = np.sort(np.concatenate([sample[1:] for sample in samples]))
        edges = np.unique(scores[_SAMPLES_PER_RANGE::_SAMPLES_PER_RANGE])
        pieces = runs.flatMapToPair(curve.split(edges.astype(">f8").tobytes()))
        dealt = pieces.partitionBy(spark_package.HashPartitioner(len(edges) + 1))
        ranges = stored(dealt.values().mapPartitions(curve.merge()))

        ends = np.cumsum(_collect(ranges.flatMap(curve.sizes())), axis=0)
        starts = np.vstack([np.zeros(3), ends]).astype(">f8").tobytes()
        stretch = curve.stretch(
            starts, metric.step(int(ends[-1, 0])), metric.name == "areaUnderROC"
        )
        return np.array(_collect(ranges.flatMap(stretch)))


def _collect(rdd: JavaObject) -> list[np.ndarray]:
    records = rdd.collect()  # Py4J would end an iteration with a slow exception.
    return [np.frombuffer(records.get(index), ">f8") for index in range(records.size())]
