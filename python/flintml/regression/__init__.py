"""``pyspark.ml.regression``, with flintml's LinearRegression in place of the stock one."""

from pyspark.ml.regression import *  # noqa: F403
from pyspark.ml.regression import __all__ as __all__

from flintml.regression.linear import LinearRegression as LinearRegression  # type: ignore[assignment]
from flintml.regression.linear import LinearRegressionModel as LinearRegressionModel  # type: ignore[assignment]
