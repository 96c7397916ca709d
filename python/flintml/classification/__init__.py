"""``pyspark.ml.classification``, with flintml's LogisticRegression in place of the stock one."""

from pyspark.ml.classification import *  # noqa: F403
from pyspark.ml.classification import __all__ as __all__

from flintml.classification.logistic import LogisticRegression as LogisticRegression  # type: ignore[assignment]
from flintml.classification.logistic import LogisticRegressionModel as LogisticRegressionModel  # type: ignore[assignment]
