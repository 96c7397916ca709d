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
    """A decision tree that predicts from the class weights in a row's leaf.

    ``DecisionTreeClassifier.fit`` returns this model. ``transform`` adds ``rawPredictionCol``,
    ``probabilityCol`` and ``predictionCol``. ``toDebugString`` lists the splits. ``fit_report``
    describes the fit, and ``cpu()`` gives the same model as pyspark's class.
    """

    _stock_class = stock.DecisionTreeClassificationModel
    _predictor_class = predictors.DecisionTreeClassificationPredictor


class RandomForestClassificationModel(  # type: ignore[misc]
    EnsembleModel,
    TreeClassifierMixin,
    stock._RandomForestClassifierParams,
    stock.ProbabilisticClassificationModel,
):
    """A forest of classification trees, each of which splits one vote among the classes.

    ``RandomForestClassifier.fit`` returns this model. ``transform`` adds ``rawPredictionCol``,
    ``probabilityCol`` and ``predictionCol``. ``trees`` has each tree as a model. ``fit_report``
    describes the fit, and ``cpu()`` gives the same model as pyspark's class.
    """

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
    """Boosted trees whose weighted sum is half the log-odds of the label 1.

    ``GBTClassifier.fit`` returns this model. ``transform`` adds ``rawPredictionCol``,
    ``probabilityCol`` and ``predictionCol``. ``trees`` has each tree as a model. ``fit_report``
    describes the fit, and ``cpu()`` gives the same model as pyspark's class.
    """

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
    """A decision tree for two or more classes, whose labels count from 0.

    Each node takes the split, among the features' bins, that maximizes

        gain = impurity(node) - sum over its children of share of weight * impurity(child)

    A seed gives the same tree however the rows are split or ordered, on CPUs and GPUs.

    It takes all the params of ``pyspark.ml.classification.DecisionTreeClassifier``, and adds
    ``featuresCols``, ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can
    be a vector or an array.

    Args:
        impurity: "gini" (the default) or "entropy".
        maxDepth: The most splits on a path from the root, up to 30. Default 5.
        maxBins: The most bins into which a feature's values are grouped. Default 32.
        minInstancesPerNode: The fewest rows in each child of a split. Default 1.
        seed: Default 0, whereas pyspark's default differs between processes.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.classification import DecisionTreeClassifier
        >>> df = spark.range(100).selectExpr("array(double(id DIV 50)) AS features")
        >>> df = df.selectExpr("features", "features[0] AS label")
        >>> model = DecisionTreeClassifier(maxDepth=2).fit(df)
        >>> model.predict([0.0]), model.predict([1.0])
        (0.0, 1.0)

    References:
        Breiman, Friedman, Olshen and Stone, "Classification and Regression Trees", 1984.
    """

    _stock_class = stock.DecisionTreeClassifier
    _model_class = DecisionTreeClassificationModel
    _class_labels = True


class RandomForestClassifier(
    ForestEstimator[RandomForestClassificationModel],
    stock._RandomForestClassifierParams,
    stock.ProbabilisticClassifier,
):
    """A random forest for two or more classes, whose labels count from 0.

    Each tree grows on its own bootstrap sample, and tries a random subset of the features at each
    node. For a row x, the forest gives

        probability(class) = mean over trees of the class's share of the weight in x's leaf

    A seed gives the same trees however the rows are split or ordered, on CPUs and GPUs.

    It takes all the params of ``pyspark.ml.classification.RandomForestClassifier``, and adds
    ``featuresCols``, ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can
    be a vector or an array.

    Args:
        numTrees: The number of trees. Default 20.
        featureSubsetStrategy: How many features each node tries: a name, a count or a fraction.
            The default, "auto", is "sqrt" for more than one tree.
        subsamplingRate: The size of each tree's sample, as a share of the rows. Default 1.
        impurity: "gini" (the default) or "entropy".
        maxDepth: The most splits on a path from the root, up to 30. Default 5.
        maxBins: The most bins into which a feature's values are grouped. Default 32.
        minInstancesPerNode: The fewest rows in each child of a split. Default 1.
        seed: Default 0, whereas pyspark's default differs between processes.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.classification import RandomForestClassifier
        >>> df = spark.range(100).selectExpr("array(double(id DIV 50)) AS features")
        >>> df = df.selectExpr("features", "features[0] AS label")
        >>> model = RandomForestClassifier(numTrees=3).fit(df)
        >>> model.predict([0.0]), model.predict([1.0])
        (0.0, 1.0)

    References:
        Breiman, "Random forests", Machine Learning 45, 2001.
    """

    _stock_class = stock.RandomForestClassifier
    _model_class = RandomForestClassificationModel
    _class_labels = True


class GBTClassifier(
    BoostingEstimator[GBTClassificationModel],
    stock._GBTClassifierParams,
    stock.ProbabilisticClassifier,
):
    """Gradient-boosted trees for the labels 0 and 1.

    The model is a weighted sum F of regression trees. Each tree after the first is fitted to the
    negative gradient of

        mean(2 * log(1 + exp(-2 * y * F(x)))), where y = 2 * label - 1

    A seed gives the same trees however the rows are split or ordered, on CPUs and GPUs.

    It takes all the params of ``pyspark.ml.classification.GBTClassifier``, and adds
    ``featuresCols``, ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can
    be a vector or an array.

    Args:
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
        >>> from flintml.classification import GBTClassifier
        >>> df = spark.range(100).selectExpr("array(double(id DIV 50)) AS features")
        >>> df = df.selectExpr("features", "features[0] AS label")
        >>> model = GBTClassifier(maxIter=3).fit(df)
        >>> model.predict([0.0]), model.predict([1.0])
        (0.0, 1.0)

    References:
        Friedman, "Stochastic gradient boosting", Computational Statistics & Data Analysis 38, 2002.
    """

    _stock_class = stock.GBTClassifier
    _model_class = GBTClassificationModel
    _class_labels = _binary_labels = True
