"""Classification by a decision tree, a random forest or gradient boosting."""

from typing import Any

from pyspark.ml import classification as stock
from pyspark.sql import DataFrame

from flintml.estimator.summaries.classification import classifier_summary
from flintml.estimator.trees.ensemble import EnsembleModel
from flintml.estimator.trees.estimator import BoostingEstimator, ForestEstimator, TreeEstimator
from flintml.estimator.trees.model import TreeClassifierMixin
from flintml.estimator.trees.single import SingleTreeModel
from flintml.predictors import trees as predictors
from flintml.solvers.base import Convergence

__all__ = [
    "DecisionTreeClassificationModel",
    "DecisionTreeClassifier",
    "GBTClassificationModel",
    "GBTClassifier",
    "RandomForestClassificationModel",
    "RandomForestClassifier",
]


class DecisionTreeClassificationModel(
    SingleTreeModel,
    TreeClassifierMixin,
    stock._DecisionTreeClassifierParams,
    stock.ProbabilisticClassificationModel,
):
    """The tree that :class:`DecisionTreeClassifier` grew."""

    _stock_class = stock.DecisionTreeClassificationModel
    _predictor_class = predictors.DecisionTreeClassificationPredictor


class RandomForestClassificationModel(  # type: ignore[misc]
    EnsembleModel,
    TreeClassifierMixin,
    stock._RandomForestClassifierParams,
    stock.ProbabilisticClassificationModel,
):
    """The trees that :class:`RandomForestClassifier` grew. Each splits a vote among the classes."""

    _stock_class = stock.RandomForestClassificationModel
    _predictor_class = predictors.RandomForestClassificationPredictor
    _member_class = DecisionTreeClassificationModel

    def evaluate(self, dataset: DataFrame) -> Any:
        """A summary of how well this model predicts ``dataset``."""
        return self._evaluate(dataset)

    def _summarize(self, dataset: DataFrame, convergence: Convergence | None, /) -> Any:
        # MLlib counts no iterations for a forest.
        return classifier_summary(self, dataset, convergence and Convergence())


class GBTClassificationModel(
    EnsembleModel,
    TreeClassifierMixin,
    stock._GBTClassifierParams,
    stock.ProbabilisticClassificationModel,
):
    """The trees that :class:`GBTClassifier` grew. Their weighted sum is half the log-odds."""

    _stock_class = stock.GBTClassificationModel
    _predictor_class = predictors.GBTClassificationPredictor
    _boosted = True

    def evaluateEachIteration(self, dataset: DataFrame) -> list[float]:
        """The mean loss on ``dataset`` after each tree."""
        return self._losses_by_tree(dataset)


class DecisionTreeClassifier(
    TreeEstimator[DecisionTreeClassificationModel],
    stock._DecisionTreeClassifierParams,
    stock.ProbabilisticClassifier,
):
    """A tree with the params of ``pyspark.ml.classification.DecisionTreeClassifier``."""

    _stock_class = stock.DecisionTreeClassifier
    _model_class = DecisionTreeClassificationModel
    _class_labels = True


class RandomForestClassifier(
    ForestEstimator[RandomForestClassificationModel],
    stock._RandomForestClassifierParams,
    stock.ProbabilisticClassifier,
):
    """A forest with the params of ``pyspark.ml.classification.RandomForestClassifier``."""

    _stock_class = stock.RandomForestClassifier
    _model_class = RandomForestClassificationModel
    _class_labels = True


class GBTClassifier(
    BoostingEstimator[GBTClassificationModel],
    stock._GBTClassifierParams,
    stock.ProbabilisticClassifier,
):
    """Boosted trees with the params of ``pyspark.ml.classification.GBTClassifier``."""

    _stock_class = stock.GBTClassifier
    _model_class = GBTClassificationModel
    _class_labels = _binary_labels = True
