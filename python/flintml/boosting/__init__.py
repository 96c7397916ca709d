"""Second-order boosted trees, with the params of ``xgboost.spark``."""

from flintml.boosting.estimators import BoostedTreesClassifier, BoostedTreesRegressor
from flintml.boosting.models import BoostedTreesClassifierModel, BoostedTreesRegressorModel

__all__ = [
    "BoostedTreesClassifier",
    "BoostedTreesClassifierModel",
    "BoostedTreesRegressor",
    "BoostedTreesRegressorModel",
]
