"""``pyspark.ml.tuning`` as it is. Its validators take flintml's estimators."""

from pyspark.ml.tuning import *  # noqa: F403
from pyspark.ml.tuning import __all__ as __all__
