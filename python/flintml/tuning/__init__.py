"""``pyspark.ml.tuning``, with flintml's classes in place of the stock ones."""

from pyspark.ml.tuning import *  # noqa: F403
from pyspark.ml.tuning import __all__ as __all__

from flintml import namesakes
from flintml.tuning.models import *  # noqa: F403
from flintml.tuning.validators import *  # noqa: F403

__getattr__ = namesakes.fallback(__name__)
