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
    """A forest of regression trees, which predicts their mean.

    ``RandomForestRegressor.fit`` returns this model. ``transform`` adds ``predictionCol``.
    ``trees`` has each tree as a model. ``fit_report`` describes the fit, and ``cpu()`` gives the
    same model as pyspark's class.
    """

    _stock_class = stock.RandomForestRegressionModel
    _predictor_class = predictors.RandomForestRegressionPredictor


class GBTRegressionModel(EnsembleModel, stock._GBTRegressorParams, stock.RegressionModel):
    """Boosted regression trees, which predict their weighted sum.

    ``GBTRegressor.fit`` returns this model. ``transform`` adds ``predictionCol``. ``trees`` has
    each tree as a model. ``fit_report`` describes the fit, and ``cpu()`` gives the same model as
    pyspark's class.
    """

    _stock_class = stock.GBTRegressionModel
    _predictor_class = predictors.GBTRegressionPredictor
    _boosted = True

    def evaluateEachIteration(self, dataset: DataFrame, loss: str) -> list[float]:
        """The mean ``loss``, "squared" or "absolute", on ``dataset`` after each tree."""
        if loss not in self.supportedLossTypes:
            raise InvalidParamError(f"loss must be 'squared' or 'absolute'. Got {loss!r}.")
        return self._losses_by_tree(dataset, loss)


class DecisionTreeRegressor(
    TreeEstimator[DecisionTreeRegressionModel], stock._DecisionTreeRegressorParams, stock.Regressor
):
    """A regression tree, which predicts the mean label of a row's leaf.

    Each node takes the split, among the features' bins, that maximizes

        gain = impurity(node) - sum over its children of share of weight * impurity(child)

    where the impurity is the labels' variance.
    A seed gives the same tree however the rows are split or ordered, on CPUs and GPUs.

    It takes all the params of ``pyspark.ml.regression.DecisionTreeRegressor``, and adds
    ``featuresCols``, ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can
    be a vector or an array.

    Args:
        varianceCol: If set, the model adds a column with the variance of the labels in the leaf.
        maxDepth: The most splits on a path from the root, up to 30. Default 5.
        maxBins: The most bins into which a feature's values are grouped. Default 32.
        minInstancesPerNode: The fewest rows in each child of a split. Default 1.
        seed: Default 0, whereas pyspark's default differs between processes.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.regression import DecisionTreeRegressor
        >>> df = spark.range(100).selectExpr("array(double(id DIV 50)) AS features")
        >>> df = df.selectExpr("features", "10 * features[0] AS label")
        >>> model = DecisionTreeRegressor(maxDepth=2).fit(df)
        >>> model.predict([0.0]), model.predict([1.0])
        (0.0, 10.0)

    References:
        Breiman, Friedman, Olshen and Stone, "Classification and Regression Trees", 1984.
    """

    _stock_class = stock.DecisionTreeRegressor
    _model_class = DecisionTreeRegressionModel


class RandomForestRegressor(
    ForestEstimator[RandomForestRegressionModel],
    stock._RandomForestRegressorParams,
    stock.Regressor,
):
    """A random forest of regression trees.

    Each tree grows on its own bootstrap sample, and tries a random subset of the features at each
    node. For a row x, the forest gives

        prediction = mean over trees of the mean label in x's leaf

    A seed gives the same trees however the rows are split or ordered, on CPUs and GPUs.

    It takes all the params of ``pyspark.ml.regression.RandomForestRegressor``, and adds
    ``featuresCols``, ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can
    be a vector or an array.

    Args:
        numTrees: The number of trees. Default 20.
        featureSubsetStrategy: How many features each node tries: a name, a count or a fraction.
            The default, "auto", is "onethird" for more than one tree.
        subsamplingRate: The size of each tree's sample, as a share of the rows. Default 1.
        maxDepth: The most splits on a path from the root, up to 30. Default 5.
        maxBins: The most bins into which a feature's values are grouped. Default 32.
        minInstancesPerNode: The fewest rows in each child of a split. Default 1.
        seed: Default 0, whereas pyspark's default differs between processes.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.regression import RandomForestRegressor
        >>> df = spark.range(100).selectExpr("array(double(id DIV 50)) AS features")
        >>> df = df.selectExpr("features", "10 * features[0] AS label")
        >>> model = RandomForestRegressor(numTrees=3).fit(df)
        >>> model.predict([0.0]), model.predict([1.0])
        (0.0, 10.0)

    References:
        Breiman, "Random forests", Machine Learning 45, 2001.
    """

    _stock_class = stock.RandomForestRegressor
    _model_class = RandomForestRegressionModel


class GBTRegressor(
    BoostingEstimator[GBTRegressionModel], stock._GBTRegressorParams, stock.Regressor
):
    """Gradient-boosted trees for regression.

    The model is a weighted sum F of regression trees. Each tree after the first is fitted to the
    negative gradient of

        mean((label - F(x))^2), or mean(|label - F(x)|)

    A seed gives the same trees however the rows are split or ordered, on CPUs and GPUs.

    It takes all the params of ``pyspark.ml.regression.GBTRegressor``, and adds ``featuresCols``,
    ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can be a vector or an
    array.

    Args:
        lossType: "squared" (the default) or "absolute".
        maxIter: The most trees. Default 20.
        stepSize: The weight of each tree after the first. Default 0.1.
        validationIndicatorCol: A boolean column that marks rows to hold out for early stopping.
        maxDepth: The most splits on a path from the root, up to 30. Default 5.
        maxBins: The most bins into which a feature's values are grouped. Default 32.
        minInstancesPerNode: The fewest rows in each child of a split. Default 1.
        seed: Default 0, whereas pyspark's default differs between processes.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.regression import GBTRegressor
        >>> df = spark.range(100).selectExpr("array(double(id DIV 50)) AS features")
        >>> df = df.selectExpr("features", "10 * features[0] AS label")
        >>> model = GBTRegressor(maxIter=3).fit(df)
        >>> model.predict([0.0]), model.predict([1.0])
        (0.0, 10.0)

    References:
        Friedman, "Stochastic gradient boosting", Computational Statistics & Data Analysis 38, 2002.
    """

    _stock_class = stock.GBTRegressor
    _model_class = GBTRegressionModel
