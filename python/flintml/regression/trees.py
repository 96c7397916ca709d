"""Regression by a decision tree, a random forest or gradient boosting."""

from pyspark.ml import regression as stock
from pyspark.sql import DataFrame

from flintml.errors import InvalidParamError
from flintml.estimator.trees.ensemble import EnsembleModel
from flintml.estimator.trees.estimator import BoostingEstimator, ForestEstimator, TreeEstimator
from flintml.estimator.trees.single import DecisionTreeRegressionModel
from flintml.predictors import trees as predictors

__all__ = [
    "DecisionTreeRegressionModel",
    "DecisionTreeRegressor",
    "GBTRegressionModel",
    "GBTRegressor",
    "RandomForestRegressionModel",
    "RandomForestRegressor",
]


class RandomForestRegressionModel(  # type: ignore[misc]
    EnsembleModel, stock._RandomForestRegressorParams, stock.RegressionModel
):
    """The trees that :class:`RandomForestRegressor` grew. It predicts their mean."""

    _stock_class = stock.RandomForestRegressionModel
    _predictor_class = predictors.RandomForestRegressionPredictor


class GBTRegressionModel(EnsembleModel, stock._GBTRegressorParams, stock.RegressionModel):
    """The trees that :class:`GBTRegressor` grew. It predicts their weighted sum."""

    _stock_class = stock.GBTRegressionModel
    _predictor_class = predictors.GBTRegressionPredictor
    _boosted = True

    def evaluateEachIteration(self, dataset: DataFrame, loss: str) -> list[float]:
        """The mean loss on ``dataset`` after each tree."""
        if loss not in self.supportedLossTypes:
            raise InvalidParamError(f"loss must be 'squared' or 'absolute'. Got {loss!r}.")
        return self._losses_by_tree(dataset, loss)


class DecisionTreeRegressor(
    TreeEstimator[DecisionTreeRegressionModel], stock._DecisionTreeRegressorParams, stock.Regressor
):
    """A tree with the params of ``pyspark.ml.regression.DecisionTreeRegressor``."""

    _stock_class = stock.DecisionTreeRegressor
    _model_class = DecisionTreeRegressionModel


class RandomForestRegressor(
    ForestEstimator[RandomForestRegressionModel],
    stock._RandomForestRegressorParams,
    stock.Regressor,
):
    """A forest with the params of ``pyspark.ml.regression.RandomForestRegressor``."""

    _stock_class = stock.RandomForestRegressor
    _model_class = RandomForestRegressionModel


class GBTRegressor(
    BoostingEstimator[GBTRegressionModel], stock._GBTRegressorParams, stock.Regressor
):
    """Boosted trees with the params of ``pyspark.ml.regression.GBTRegressor``."""

    _stock_class = stock.GBTRegressor
    _model_class = GBTRegressionModel
