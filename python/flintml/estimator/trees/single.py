"""Models of one tree."""

from typing import Any

import numpy as np
from pyspark.ml import regression as stock
from pyspark.ml.linalg import Vector

from flintml.compute.tree import Tree
from flintml.estimator.trees.model import TreeModel
from flintml.predictors.trees import DecisionTreeRegressionPredictor
from flintml.spark.classic import stock_trees


class SingleTreeModel(TreeModel):
    """Base class of the decision trees' models."""

    @property
    def numNodes(self) -> int:
        """The number of nodes, leaves included."""
        return len(self._tree)

    @property
    def depth(self) -> int:
        """The most splits on any path, which is 0 for a lone leaf."""
        tree, level, depth = self._tree, np.zeros(1, int), 0
        while len(splits := level[tree.feature[level] >= 0]):
            level, depth = np.append(splits + 1, tree.right[splits]), depth + 1
        return depth

    def predictLeaf(self, value: Vector) -> float:
        """The index of the leaf for one row of features, counted from the left."""
        return self._predictor.ensemble.leaves(self._row(value))[0]

    @property
    def _tree(self) -> Tree:
        return self._predictor.trees[0]

    def _outline(self) -> dict[str, int]:
        return {"depth": self.depth, "numNodes": self.numNodes, **super()._outline()}

    def _jvm_arguments(self) -> list[Any]:
        roots = stock_trees.root_nodes(self._predictor.ensemble, self._impurity())
        return [*roots, *self._predictor.sizes.values()]


# It is defined here, since GBT classifiers hold it too.
class DecisionTreeRegressionModel(
    SingleTreeModel, stock._DecisionTreeRegressorParams, stock.RegressionModel
):
    """A decision tree that predicts the mean label of a row's leaf.

    ``DecisionTreeRegressor.fit`` returns this model. ``transform`` adds ``predictionCol``, and
    ``varianceCol`` if that is set. ``toDebugString`` lists the splits. ``fit_report`` describes the
    fit, and ``cpu()`` gives the same model as pyspark's class.
    """

    _stock_class = stock.DecisionTreeRegressionModel
    _predictor_class = DecisionTreeRegressionPredictor
