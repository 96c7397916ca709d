"""``pyspark.ml.evaluation``, with flintml's evaluators in place of the stock ones."""

from pyspark.ml.evaluation import *  # noqa: F403
from pyspark.ml.evaluation import __all__ as __all__

from flintml import namesakes
from flintml.evaluation.evaluators import *  # noqa: F403

__getattr__ = namesakes.fallback(__name__)
