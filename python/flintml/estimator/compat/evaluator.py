"""Lets a subclass of one of pyspark's evaluators load, and exist where there is no JVM."""

import os
from typing import Any, ClassVar

from pyspark.ml.evaluation import JavaEvaluator
from pyspark.ml.util import MLReader

from flintml.spark.storage.folder import literal


class StockEvaluatorMixin(JavaEvaluator):
    """An evaluator that is saved as its stock base class, and loaded as its own."""

    _stock_class: ClassVar[Any]

    @staticmethod
    def _new_java_obj(java_class: str, *args: Any) -> Any:
        try:
            return JavaEvaluator._new_java_obj(java_class, *args)
        except AssertionError:  # There is no session, or it is one of Spark Connect 3.5.
            return None

    @classmethod
    def read(cls) -> Any:
        """A reader, whose ``load(path)`` takes what flintml or MLlib saved."""
        return _EvaluatorReader(cls)


class _EvaluatorReader(MLReader):
    """Loads by the stock class, since pyspark takes the JVM's class name from the Python one."""

    def __init__(self, cls: type[StockEvaluatorMixin]) -> None:
        super().__init__()
        self._cls = cls

    def load(self, path: str | os.PathLike) -> Any:
        reader = self._cls._stock_class.read().session(self.sparkSession)
        evaluator = reader.load(literal(os.fspath(path)))
        evaluator.__class__ = self._cls
        return evaluator
