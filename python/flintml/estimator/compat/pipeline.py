"""Lets a stock ``PipelineModel`` save flintml's models in the form that Scala reads.

It does so only if every stage passes ``isinstance(stage, JavaMLWritable)``, and then it calls each
stage's private ``_to_java``.
"""

import functools
import sys
import tempfile
import traceback
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from pyspark.ml import PipelineModel
from pyspark.ml.util import JavaMLWritable, JavaMLWriter
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import SparkSession

from flintml.estimator.persistence import PersistenceMixin


class JavaStageMixin(PersistenceMixin):
    """Makes a model pass for a stock one, for as long as MLlib could read its columns."""

    # Whether a stock pipeline must save our files: Spark 3.5 cannot read all of Spark 4's trees.
    _saves_own_files: ClassVar[bool] = False

    @abstractmethod
    def cpu(self) -> JavaModel: ...

    # The answer depends on the model's input and not on its class, and isinstance asks __class__.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        ready = "_paramMap" in self.__dict__  # Python asks during construction too.
        return _java_writable(type(self)) if ready and self._saves_as_stock() else type(self)

    def _to_java(self) -> Any:
        if self._saves_own_files and _is_saving_pipeline() and (stage := self._saved_stage()):
            return stage
        stock = self.cpu()
        java_model = stock._to_java()
        stock._java_obj = None  # Or collecting the wrapper would detach what we return.
        return java_model

    def _saved_stage(self) -> Any:
        """A JVM stage that only writes this model's files, or None without the jar."""
        from flintml.spark.classic import jar  # It needs py4j, which pyspark-client lacks.

        spark = SparkSession.active()
        if jar.why_unavailable(spark) is not None:
            return None
        with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
            self._write_folder(Path(staging), spark.version)
            return jar.saved_stage(spark, self.uid, Path(staging))

    def __copy__(self) -> object:
        that = blank(type(self))  # The default would take ``__class__``.
        that.__dict__.update(self.__dict__)
        return that


def blank(cls: type) -> object:
    """An instance on which no constructor has run."""
    return object.__new__(cls)


@functools.cache
def _java_writable(cls: type) -> type:
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls)(cls.__name__, (cls, JavaMLWritable), names)


def _is_saving_pipeline() -> bool:
    """Whether a ``PipelineModel`` that is being saved has called ``_to_java``.

    Only the stack tells. OneVsRest and exporters call it too, and need a real model.
    """
    callers = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(2))]
    by_pipeline = callers[0] is PipelineModel._to_java.__code__
    return by_pipeline and JavaMLWriter.__init__.__code__ in callers
