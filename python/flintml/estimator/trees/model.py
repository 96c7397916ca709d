"""What every model of trees shares: its arrays, its predictions and its ``transform``."""

from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import numpy as np
from pyspark.ml.linalg import DenseVector, SparseVector, Vector
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import Column, DataFrame, SparkSession

from flintml.compute.tree import Tree
from flintml.estimator import validation
from flintml.estimator.model import MLlibModel
from flintml.estimator.outputs import Outputs, class_outputs, with_outputs
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.trees.text import describe_tree
from flintml.formats.parquet import Fetch
from flintml.formats.trees import read_model
from flintml.predictors.trees import Ensemble, Link
from flintml.spark.backend import backend_of
from flintml.spark.classic.stock_models import score_in_jvm
from flintml.spark.transform.tree_scorers import Leaves, TreeScores
from flintml.spark.transform.udf import score_in_python

S = TypeVar("S", bound="TreeModel")


class TreeParams(HasFeaturesCols):
    def __init__(self) -> None:
        super().__init__()
        self._setDefault(seed=0)  # The stock default changes from one process to the next.


class TreeModel(MLlibModel, TreeParams):
    """It regresses, unless :class:`TreeClassifierMixin` comes before it."""

    _link: ClassVar[Link] = "sum"
    _boosted: ClassVar[bool] = False
    _single: ClassVar[bool] = False

    def __init__(self, trees: list[Tree], weights: np.ndarray, num_features: int) -> None:
        super().__init__()
        self._weights = weights
        self._ensemble = Ensemble.of(trees, weights, num_features, self._link, self._single)

    @property
    def numFeatures(self) -> int:
        return self._ensemble.num_features

    @property
    def featureImportances(self) -> Vector:
        """Each feature's share of the gain, with each split counted by its rows' weight."""
        features, gains = [], []
        for tree in self._ensemble.trees:
            splits = tree.feature >= 0
            stats = tree.stats[splits]
            gain = tree.gain[splits] * (stats.sum(axis=1) if self._link == "votes" else stats[:, 0])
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
        return describe_tree(self._ensemble.trees[0], indent=2)

    def cpu(self) -> JavaModel:
        stock = super().cpu()
        stock._transfer_params_to_java()  # A forest's predict reads its param numTrees.
        return stock

    def predict(self, value: Vector) -> float:
        return float(self._scorer().of_row(self._row(value))[0])

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self._outline().items())
        return f"{type(self).__name__}: uid={self.uid}, {sizes}"

    def _outline(self) -> dict[str, int]:
        return {"numFeatures": self.numFeatures}

    def _sizes(self) -> dict[str, int]:
        """As MLlib names them, in a saved model's metadata and in its constructor's order."""
        classes = {"numClasses": self._ensemble.sums} if self._link == "votes" else {}
        return {"numFeatures": self.numFeatures, **classes}

    def _metadata(self, spark_version: str) -> dict[str, Any]:
        return super()._metadata(spark_version) | self._sizes()

    @classmethod
    def _read_data(cls: type[S], fetch: Fetch, metadata: dict[str, Any]) -> S:
        return cls(*read_model(fetch, metadata, votes=cls._link == "votes", single=cls._single))

    def _to_java(self) -> Any:
        from flintml.estimator.compat.tree_pipeline import stand_in  # It needs py4j.

        return stand_in(self) or super()._to_java()

    def _impurity(self) -> str:
        return self._get("impurity").lower()

    def _scorer(self) -> TreeScores:
        return TreeScores(self._ensemble, self._link)

    def _transform_in_python(self, dataset: DataFrame) -> DataFrame:
        scored = super()._transform_in_python(dataset)
        if not self._get("leafCol"):
            return scored
        leaves = score_in_python(scored, self._features(), Leaves(self._ensemble), on_gpu=False)
        return self._with_leaves(scored, leaves)

    def _transform_by_jvm(self, dataset: DataFrame) -> DataFrame:
        from flintml.spark.classic import jar
        from flintml.spark.classic.tree_scorer import leaves_in_jvm, outputs_in_jvm

        self._check_outputs(dataset.columns)
        features, scorer = self._features(), self._scorer()
        has_jar = jar.why_unavailable(dataset.sparkSession) is None
        if on_gpu := self._wants_gpus(dataset, scorer):
            scores = score_in_python(dataset, features, scorer, on_gpu)
        elif has_jar:
            scores = outputs_in_jvm(dataset, features, scorer)
        else:
            return score_in_jvm(dataset, self.cpu(), self._features_param, features)

        scored = with_outputs(dataset, self, scores, self._outputs)
        if not self._get("leafCol"):
            return scored
        if has_jar:
            return self._with_leaves(scored, leaves_in_jvm(scored, features, self._ensemble))
        only_leaves = self.cpu()._set(**dict.fromkeys(self._outputs(scores), ""))
        return score_in_jvm(scored, only_leaves, self._features_param, features)

    def _with_leaves(self, dataset: DataFrame, leaves: Column) -> DataFrame:
        column, attribute = self._leaf_output(leaves)
        metadata = {"ml_attr": attribute}
        return dataset.select("*", column.alias(self._get("leafCol"), metadata=metadata))

    @abstractmethod
    def _leaf_output(self, leaves: Column) -> tuple[Column, dict[str, Any]]: ...


class TreeClassifierMixin(TreeModel):
    _link: ClassVar[Link] = "votes"

    @property
    def numClasses(self) -> int:
        return self._ensemble.sums if self._link == "votes" else 2

    def predictRaw(self, value: Vector) -> Vector:
        return DenseVector(self._scorer().of_row(self._row(value))[1 : 1 + self.numClasses])

    def predictProbability(self, value: Vector) -> Vector:
        return DenseVector(self._scorer().of_row(self._row(value))[1 + self.numClasses :])

    def _outline(self) -> dict[str, int]:
        return {"numClasses": self.numClasses, **super()._outline()}

    def _scorer(self) -> TreeScores:
        validation.enforce(self, {"thresholds": validation.THRESHOLDS})
        validation.check_threshold_count(self._get("thresholds"), self.numClasses)
        return TreeScores(self._ensemble, self._link, self._get("thresholds"))

    def _outputs(self, scores: Column) -> Outputs:
        return class_outputs(scores, self.numClasses)
