"""What the linear estimators share."""

from abc import abstractmethod
from typing import Any

from pyspark.ml.linalg import Vector
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import StructType

from flintml.errors import warn
from flintml.estimator.model import MLlibModel
from flintml.estimator.params import FlintParams
from flintml.solvers.base import Convergence
from flintml.spark.classic.stock_models import with_features
from flintml.spark.transform.scorers import LinearScores


class LinearModel(MLlibModel):
    def evaluate(self, dataset: DataFrame) -> Any:
        """A summary of how well this model predicts ``dataset``."""
        return self._evaluate(dataset)

    @abstractmethod
    def _whole_scorer(self) -> LinearScores: ...

    def _score_row(self, value: Vector, output: str) -> Any:
        """One row's value in the column of this param, by the code that scores all rows."""
        return self._whole_scorer().predictor.outputs(self._row(value)[None])[output][0]

    @abstractmethod
    def _identity_arguments(self) -> list[Any]:
        """``_jvm_arguments`` with the identity for coefficients."""

    def _with_scores(self, dataset: DataFrame, scores: Column, schema: StructType) -> DataFrame:
        # A stock model reads the products, so that intercepts, links and thresholds stay MLlib's.
        stock = self._stock(self._identity_arguments())
        prepared, added = with_features(dataset, stock, self._features_param, scores)
        return stock.transform(prepared).drop(added)


def warn_if_short(estimator: FlintParams, end: Convergence) -> None:
    """Say so if a fit ended anywhere but at the optimum."""
    if end.converged:
        return
    if end.iterations >= estimator._get("maxIter"):
        reason = f"it used all its {end.iterations} iteration(s). Raise maxIter"
    else:
        reason = (
            f"after {end.iterations} iteration(s), rounding hid any further gain. Look for "
            "extreme values and nearly equal features, or set regParam"
        )
    warn(f"{type(estimator).__name__} did not converge: {reason}.")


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
