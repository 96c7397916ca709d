"""What the linear estimators and their models share."""

from typing import Any

from pyspark.sql import DataFrame

from flintml.errors import warn
from flintml.estimator.base import M, MLlibEstimator
from flintml.estimator.cuml_aliases import Alias
from flintml.estimator.model import P
from flintml.estimator.params import FlintParams
from flintml.estimator.predictions import PredictingModel
from flintml.solvers.base import Convergence

LINEAR_ALIASES = {
    "max_iter": Alias("maxIter"),
    "fit_intercept": Alias("fitIntercept"),
    "l1_ratio": Alias("elasticNetParam"),
}


class LinearModel(PredictingModel[P]):
    """Base class of the linear models, all of which have a summary."""

    def evaluate(self, dataset: DataFrame) -> Any:
        """A summary of how well this model predicts ``dataset``."""
        return self._evaluate(dataset)


class LinearEstimator(MLlibEstimator[M]):
    """Base class of the estimators that minimize a loss of the margins, plus a penalty."""

    def _check_convergence(self, convergence: Convergence) -> None:
        if convergence.converged:
            return
        iterations = convergence.iterations
        if iterations >= self._get("maxIter"):
            reason = f"it used all its {iterations} iteration(s). Raise maxIter"
        else:
            reason = (
                f"after {iterations} iteration(s), rounding hid any further gain. Look for "
                "extreme values and nearly equal features, or set regParam"
            )
        warn(f"{type(self).__name__} did not converge: {reason}.")


def linear_settings(params: FlintParams) -> dict[str, Any]:
    """The fields of ``LinearSettings``."""
    return {
        "reg_param": params._get("regParam"),
        "elastic_net": params._get("elasticNetParam") or 0.0,
        "fit_intercept": params._get("fitIntercept"),
        "standardization": params._get("standardization"),
        "max_iter": params._get("maxIter"),
        "tol": params._get("tol"),
    }
