"""What the linear estimators share."""

from abc import abstractmethod
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql.types import StructType

from flintml.estimator.model import FlintModel
from flintml.estimator.params import FlintParams
from flintml.spark.scoring.jvm import with_features


class LinearModel(FlintModel):
    def evaluate(self, dataset: DataFrame) -> Any:
        """A summary of how well this model predicts ``dataset``."""
        return self._evaluate(dataset)

    @abstractmethod
    def _identity_arguments(self) -> list[Any]:
        """``_jvm_arguments`` with the identity for coefficients."""

    def _with_scores(self, dataset: DataFrame, scores: Column, schema: StructType) -> DataFrame:
        # A stock model reads the products, so that intercepts, links and thresholds stay MLlib's.
        stock = self._stock(self._identity_arguments())
        prepared, added = with_features(dataset, stock, self._features_param, scores)
        return stock.transform(prepared).drop(added)


def linear_settings(params: FlintParams) -> dict[str, Any]:
    """The fields of ``LinearSettings``."""
    return {
        "reg_param": params._get("regParam"),
        "elastic_net": params._get("elasticNetParam"),
        "fit_intercept": params._get("fitIntercept"),
        "standardization": params._get("standardization"),
        "max_iter": params._get("maxIter"),
        "tol": params._get("tol"),
    }
