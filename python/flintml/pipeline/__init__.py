"""``pyspark.ml.pipeline``, with flintml's classes in place of the stock ones."""

import pyspark.ml.pipeline as _stock

from flintml import namesakes
from flintml.pipeline.classes import Pipeline as Pipeline
from flintml.pipeline.classes import PipelineModel as PipelineModel

__all__ = [name for name in vars(_stock) if not name.startswith("_")]
__getattr__ = namesakes.fallback(__name__)
