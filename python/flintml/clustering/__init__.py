"""``pyspark.ml.clustering``, with flintml's KMeans in place of the stock one."""

from pyspark.ml.clustering import *  # noqa: F403
from pyspark.ml.clustering import __all__ as __all__

from flintml.clustering.kmeans import KMeans as KMeans  # type: ignore[assignment]
from flintml.clustering.kmeans import KMeansModel as KMeansModel  # type: ignore[assignment]
