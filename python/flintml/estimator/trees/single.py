"""Models of one tree."""

from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml import regression as stock
from pyspark.ml.linalg import Vector
from pyspark.sql import Column

from flintml.compute.tree import Tree
from flintml.estimator.outputs import Outputs, element
from flintml.estimator.trees import files
from flintml.estimator.trees.model import TreeModel
from flintml.spark.classic import stock_trees


class SingleTreeModel(TreeModel):
    _single = True

    @property
    def numNodes(self) -> int:
        return len(self._tree)

    @property
    def depth(self) -> int:
        """0 for a lone leaf."""
        tree, level, depth = self._tree, np.zeros(1, int), 0
        while len(splits := level[tree.feature[level] >= 0]):
            level, depth = np.append(splits + 1, tree.right[splits]), depth + 1
        return depth

    def predictLeaf(self, value: Vector) -> float:
        """The row's leaf, counted from the left."""
        return self._ensemble.leaves(self._row(value))[0]

    @property
    def _tree(self) -> Tree:
        return self._ensemble.trees[0]

    def _outline(self) -> dict[str, int]:
        return {"depth": self.depth, "numNodes": self.numNodes, **super()._outline()}

    def _leaf_output(self, leaves: Column) -> tuple[Column, dict[str, Any]]:
        return element(leaves, 0), {"type": "nominal", "num_vals": (self.numNodes + 1) // 2}

    def _jvm_arguments(self) -> list[Any]:
        return [*stock_trees.root_nodes(self._ensemble, self._impurity()), *self._sizes().values()]

    def _write_data(self, folder: Path, spark_version: str) -> None:
        files.write_tree(folder / "data", self._tree)


class DecisionTreeRegressionModel(
    SingleTreeModel, stock._DecisionTreeRegressorParams, stock.RegressionModel
):
    """The tree that :class:`DecisionTreeRegressor` grew."""

    __module__ = (
        "flintml.regression.trees"  # It is defined here, since GBT classifiers hold it too.
    )
    _stock_class = stock.DecisionTreeRegressionModel

    def _outputs(self, scores: Column) -> Outputs:
        return super()._outputs(scores) | {"varianceCol": (element(scores, 1), {})}
