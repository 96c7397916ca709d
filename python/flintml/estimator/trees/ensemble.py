"""Models of many trees."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pyspark.ml.linalg import DenseVector, Vector
from pyspark.sql import Column, SparkSession

from flintml.compute.tree import Tree
from flintml.estimator.trees import files, jvm
from flintml.estimator.trees.model import TreeModel
from flintml.estimator.trees.single import DecisionTreeRegressionModel, SingleTreeModel
from flintml.spark.scoring.jvm import to_vector


class EnsembleModel(TreeModel):
    _member_class: ClassVar[type[SingleTreeModel]] = DecisionTreeRegressionModel
    _members: list[SingleTreeModel] | None = None

    def __init__(self, trees: list[Tree], weights: np.ndarray, width: int) -> None:
        super().__init__(trees, weights, width)
        if self.hasParam("numTrees"):
            self._setDefault(numTrees=len(trees))

    @property
    def trees(self) -> list[Any]:
        """Each tree as a model of its own."""
        if self._members is None:
            self._members = self._make_members()
        return list(self._members)

    @property
    def treeWeights(self) -> list[float]:
        return self._weights.tolist()

    @property
    def getNumTrees(self) -> int:  # A property, as in pyspark.
        return len(self._weights)

    @property
    def totalNumNodes(self) -> int:
        return sum(map(len, self._ensemble.trees))

    def predictLeaf(self, value: Vector) -> Vector:
        """In each tree, the row's leaf, counted from the left."""
        return DenseVector(self._ensemble.leaves(self._row(value)))

    def _make_members(self) -> list[SingleTreeModel]:
        trees, width = self._ensemble.trees, self.numFeatures
        members = [self._copyValues(self._member_class([t], np.ones(1), width)) for t in trees]
        for uid, member in zip(self._member_uids(), members, strict=True):
            member._resetUid(uid)._fitted_on_vectors = self._fitted_on_vectors
        return members

    def _member_uids(self) -> list[str]:
        return [f"{self.uid}_tree{number}" for number in range(self.getNumTrees)]

    def _outline(self) -> dict[str, int]:
        return {"numTrees": self.getNumTrees, **super()._outline()}

    def _leaf_output(self, leaves: Column) -> tuple[Column, dict[str, Any]]:
        trees = enumerate(self._ensemble.trees)
        nominal = [{"idx": number, "num_vals": (len(tree) + 1) // 2} for number, tree in trees]
        return to_vector(leaves), {"num_attrs": self.getNumTrees, "attrs": {"nominal": nominal}}

    def _jvm_arguments(self) -> list[Any]:
        name, sizes = self._member_class._jvm_name(), self._sizes().values()
        make = getattr(SparkSession.active()._jvm, name)
        roots = zip(
            self._member_uids(), jvm.root_nodes(self._ensemble, self._impurity()), strict=True
        )
        members = jvm.java_array(name, (make(uid, root, *sizes) for uid, root in roots))
        weights = [jvm.java_array("double", self.treeWeights)] if self._boosted else []
        return [members, *weights, *sizes, *([2] if self._link == "margin" else [])]

    def _metadata(self, spark_version: str) -> dict[str, Any]:
        return super()._metadata(spark_version) | {"numTrees": self.getNumTrees}

    def _write_data(self, folder: Path, spark_version: str) -> None:
        files.write_trees(folder / "data", self._ensemble.trees)
        member = self._member_class(self._ensemble.trees[:1], np.ones(1), self.numFeatures)
        shared = self._copyValues(member)._metadata(spark_version)
        metadata = [shared | {"uid": uid} for uid in self._member_uids()]
        files.write_members(folder / "treesMetadata", metadata, self._weights)
