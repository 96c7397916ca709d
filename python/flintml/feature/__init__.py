"""``pyspark.ml.feature``, with flintml's PCA in place of the stock one."""

from pyspark.ml.feature import *  # noqa: F403
from pyspark.ml.feature import __all__ as __all__

from flintml import namesakes
from flintml.feature.pca import PCA as PCA  # type: ignore[assignment]
from flintml.feature.pca import PCAModel as PCAModel  # type: ignore[assignment]

__getattr__ = namesakes.fallback(__name__)
