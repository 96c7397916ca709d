"""Models of many trees."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pyspark.ml.linalg import DenseVector, Vector
from pyspark.sql import DataFrame, functions

from flintml.compute.tree import Tree
from flintml.estimator.trees.model import TreeModel
from flintml.estimator.trees.single import DecisionTreeRegressionModel, SingleTreeModel
from flintml.estimator.trees.text import describe_tree, java_text
from flintml.formats.trees import write_members
from flintml.predictors.trees import StagedPredictor, TreePredictor
from flintml.spark.backend import backend_for
from flintml.spark.classic import stock_trees
from flintml.spark.data.columns import resolve, select_inputs
from flintml.spark.runtime.retry import require_batch
from flintml.spark.transform.udf import score_in_python

# Of a row's label and its sum so far. The first is log(1 + eˣ) in a form that cannot overflow.
_LOSSES = {
    "logistic": "2 * (greatest({0}, 0) + log1p(exp(-abs({0}))))".format("(2 - 4 * label) * sum"),
    "squared": "pow(label - sum, 2)",
    "absolute": "abs(label - sum)",
}


class EnsembleModel(TreeModel):
    """Base class of the models of forests and boosted trees."""

    _member_class: ClassVar[type[SingleTreeModel]] = DecisionTreeRegressionModel
    _members: list[SingleTreeModel] | None = None

    def __init__(self, predictor: TreePredictor) -> None:
        super().__init__(predictor)
        if self.hasParam("numTrees"):
            self._setDefault(numTrees=len(predictor.trees))

    @property
    def trees(self) -> list[Any]:
        """Each tree as a model of its own."""
        if self._members is None:
            self._members = self._make_members()
        return list(self._members)

    @property
    def treeWeights(self) -> list[float]:
        """The weight of each tree in ``trees``."""
        return self._predictor.weights.tolist()

    @property
    def getNumTrees(self) -> int:
        """The number of trees. As in pyspark, this is a property."""
        return len(self._predictor.weights)

    @property
    def totalNumNodes(self) -> int:
        """The number of nodes in all trees, leaves included."""
        return sum(map(len, self._predictor.trees))

    def predictLeaf(self, value: Vector) -> Vector:
        """The index of each tree's leaf for one row of features, counted from the left."""
        return DenseVector(self._predictor.ensemble.leaves(self._row(value)))

    def _losses_by_tree(self, dataset: DataFrame, *loss: str) -> list[float]:
        """A boosted model's mean loss after each tree. A classifier names no loss."""
        require_batch(dataset)
        if backend_for(dataset).has_jvm:
            return list(self._ask_stock("evaluateEachIteration", dataset, *loss))
        features, label, weight = self._features(), self._get("labelCol"), self._get("weightCol")
        select_inputs(dataset, features, label, weight or None)  # for its checks
        staged = StagedPredictor(self._predictor.ensemble)
        sums = score_in_python(dataset, features, staged, on_gpu=False)
        rows = dataset.select(
            resolve(dataset, label, "label")[0].cast("double"),
            resolve(dataset, weight, "weight")[0].cast("double") if weight else functions.lit(1.0),
            sums,
        ).toDF("label", "weight", "sums")
        complaint = functions.raise_error(
            f"A row has a null in {label!r}, or a null or negative weight. Filter it out."
        )
        fine = rows["label"].isNotNull() & (rows["weight"] >= 0)
        rows = rows.where(functions.when(fine, True).otherwise(complaint))
        rows = rows.selectExpr("label", "weight", "posexplode(sums) as (tree, sum)")
        mean = f"try_divide(sum(weight * {_LOSSES[loss[0] if loss else 'logistic']}), sum(weight))"
        return [row[1] for row in sorted(rows.groupBy("tree").agg(functions.expr(mean)).collect())]

    def _describe_trees(self) -> str:
        pairs = enumerate(zip(self._predictor.trees, self._predictor.weights, strict=True))
        return "".join(
            f"  Tree {number} (weight {java_text(weight)}):\n{describe_tree(tree, indent=4)}"
            for number, (tree, weight) in pairs
        )

    def _make_members(self) -> list[SingleTreeModel]:
        members = list(map(self._member, self._predictor.trees))
        for uid, member in zip(self._member_uids(), members, strict=True):
            member._resetUid(uid)._fitted_on_vectors = self._fitted_on_vectors
            member._names = self._names
        return members

    def _member(self, tree: Tree) -> SingleTreeModel:
        predictor = self._member_class._predictor_class.of([tree], np.ones(1), self.numFeatures)
        return self._copyValues(self._member_class(predictor))

    def _member_uids(self) -> list[str]:
        return [f"{self.uid}_tree{number}" for number in range(self.getNumTrees)]

    def _outline(self) -> dict[str, int]:
        return {"numTrees": self.getNumTrees, **super()._outline()}

    def _jvm_arguments(self) -> list[Any]:
        predictor = self._predictor
        sizes = list(predictor.sizes.values())
        roots = stock_trees.root_nodes(predictor.ensemble, self._impurity())
        class_name = self._member_class._jvm_name()
        members = stock_trees.member_models(class_name, self._member_uids(), roots, sizes)
        weights = [stock_trees.java_array("double", self.treeWeights)] if self._boosted else []
        classes = [2] if predictor.link == "margin" else []
        return [members, *weights, *sizes, *classes]

    def _write_data(self, folder: Path, spark_version: str) -> None:
        super()._write_data(folder, spark_version)
        shared = self._member(self._predictor.trees[0])._metadata(spark_version)
        metadata = [shared | {"uid": uid} for uid in self._member_uids()]
        write_members(folder / "treesMetadata", metadata, self._predictor.weights)
