"""What every model of trees shares: its arrays, its predictions and its ``transform``."""

from typing import Any, ClassVar

import numpy as np
from pyspark.ml.linalg import SparseVector, Vector
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import DataFrame, SparkSession

from flintml.estimator.predictions import ProbabilisticClassifierModel
from flintml.estimator.trees.explaining import ExplainedModel, HasContributions
from flintml.estimator.trees.text import describe_tree
from flintml.predictors.trees import LeafPredictor, TreePredictor
from flintml.spark.backend import backend_of
from flintml.spark.classic.stock_models import score_in_jvm, with_params_in_jvm


class TreeParams(HasContributions):
    """The params that flintml adds to MLlib's trees, and a fixed default seed."""

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(seed=0)  # The stock default changes from one process to the next.


class TreeModel(ExplainedModel[TreePredictor], TreeParams):
    """Base class of the models of one tree or many."""

    _predictor_class: ClassVar[type[TreePredictor]]
    _boosted: ClassVar[bool] = False
    _saves_own_files = True

    @property
    def featureImportances(self) -> Vector:
        """Each feature's share of the gain, with each split counted by its rows' weight."""
        features, gains = [], []
        for tree, by_node in zip(self._predictor.trees, self._gains(), strict=True):
            splits = tree.feature >= 0
            gain = by_node[splits]
            features.append(tree.feature[splits])
            gains.append(gain if self._boosted else gain / (gain.sum() or 1))
        used, which = np.unique(np.concatenate(features), return_inverse=True)
        totals = np.bincount(which, np.concatenate(gains))
        return SparseVector(self.numFeatures, used, totals / (totals.sum() or 1))

    @property
    def toDebugString(self) -> str:
        """Every split and leaf, in MLlib's words and with Java's spelling of numbers."""
        if not backend_of(SparkSession.active()).has_jvm:
            return f"{self!r}\n{self._describe_trees()}"
        stock: Any = self.cpu()
        return stock.toDebugString

    def _describe_trees(self) -> str:
        return describe_tree(self._predictor.trees[0], indent=2)

    def cpu(self) -> JavaModel:
        """The same model as a stock pyspark.ml one, which reads a Vector column."""
        return with_params_in_jvm(super().cpu())  # A forest's predict reads its param numTrees.

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self._outline().items())
        return f"{type(self).__name__}: uid={self.uid}, {sizes}"

    def _outline(self) -> dict[str, int]:
        return {"numFeatures": self.numFeatures}

    def _impurity(self) -> str:
        return self._get("impurity").lower()

    def _transform_in_jvm(self, dataset: DataFrame, predictor: TreePredictor) -> DataFrame:
        from flintml.spark.classic import jar, tree_scorer  # They need py4j.

        self._check_outputs(dataset.columns)
        if jar.why_unavailable(dataset.sparkSession) is not None:
            scored = super()._transform_in_jvm(dataset, predictor)  # with the leaves
            explains = self._get("pred_contrib_col")
            return self._with_optional_output(scored, "pred_contrib_col") if explains else scored
        scores = tree_scorer.outputs_in_jvm(dataset, self._features(), predictor)
        return self._with_optional_outputs(self._unpacked(dataset, scores, predictor))

    def _with_optional_output(self, dataset: DataFrame, param: str) -> DataFrame:
        """Add the leaves, in the JVM wherever there is one."""
        if not (param == "leafCol" and backend_of(dataset.sparkSession).has_jvm):
            return super()._with_optional_output(dataset, param)
        from flintml.spark.classic import jar, tree_scorer

        features = self._features()
        if jar.why_unavailable(dataset.sparkSession) is not None:
            only_leaves = self.cpu()._set(**dict.fromkeys(self._predictor.outputs, ""))
            return score_in_jvm(dataset, only_leaves, self._features_param, features)
        ensemble = self._predictor.ensemble
        leaves = tree_scorer.leaves_in_jvm(dataset, features, ensemble)
        return self._unpacked(dataset, leaves, LeafPredictor(ensemble))


class TreeClassifierMixin(TreeModel, ProbabilisticClassifierModel[TreePredictor]):
    """Adds a classifier's members to a model of trees."""

    def _outline(self) -> dict[str, int]:
        return {"numClasses": self.numClasses, **super()._outline()}
