"""Lets a stock pipeline save our files of trees, since Spark 3.5 cannot read all of Spark 4's."""

import sys
import tempfile
import traceback
from pathlib import Path

from py4j.java_gateway import JavaObject
from pyspark.ml import PipelineModel
from pyspark.ml.util import JavaMLWriter
from pyspark.sql import SparkSession

from flintml.estimator.persistence import PersistenceMixin
from flintml.spark.classic import jar


def stand_in(model: PersistenceMixin) -> JavaObject | None:
    """What a model's ``_to_java`` gives a PipelineModel that is being saved, and None otherwise.

    Only the stack tells those apart. OneVsRest and exporters call it too, and need a real model.
    """
    callers = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(2))]
    if callers[0] is not PipelineModel._to_java.__code__:
        return None
    spark = SparkSession.active()
    if JavaMLWriter.__init__.__code__ not in callers or jar.why_unavailable(spark) is not None:
        return None
    with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
        model._write_folder(Path(staging), spark.version)
        return jar.saved_stage(spark, model.uid, Path(staging))
