"""What the linear estimators share."""

from typing import Any

from flintml.estimator.params import FlintParams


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
