"""Decision trees, forests and boosted trees. The jar's ``TreeScorer`` gives the same numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import scipy  # It loads scipy.special at first use, which a fit never makes.

from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.tree_scores import tree_scores
from flintml.compute.cpu.tree_shap import tree_contributions
from flintml.compute.tree import Tree
from flintml.formats import trees as files
from flintml.formats.parquet import Fetch
from flintml.predictors.base import Describe, Kernel, MLlibPredictor, Outputs, OutputSpec, Predictor
from flintml.predictors.classes import best_class, class_outputs, read_thresholds
from flintml.predictors.ensemble import Ensemble, Link, shares
from flintml.predictors.levels import with_codes

if TYPE_CHECKING:
    from flintml.compute.cuda import Cuda

T = TypeVar("T", bound="TreePredictor")

_JVM_SPLIT_COST = 15  # nanoseconds for each node that a row passes


@dataclass(frozen=True, eq=False)
class TreePredictor(MLlibPredictor):
    """Base class of the predictors that sum values over the leaves at which a row ends."""

    ensemble: Ensemble
    thresholds: list[float] | None = None

    link: ClassVar[Link]
    single: ClassVar[bool] = False
    param_names: ClassVar[tuple[str, ...]] = ("thresholds",)

    @classmethod
    def of(cls: type[T], trees: list[Tree], weights: np.ndarray, num_features: int) -> T:
        return cls(Ensemble(trees, weights, num_features, link=cls.link, single=cls.single))

    @property
    def trees(self) -> list[Tree]:
        return self.ensemble.trees

    @property
    def weights(self) -> np.ndarray:
        return self.ensemble.weights

    @property
    def num_features(self) -> int:
        return self.ensemble.num_features

    @property
    def num_classes(self) -> int | None:
        """The number of classes, or None for regression."""
        sums = len(self.ensemble.base) or self.trees[0].stats.shape[1]
        return {"votes": sums, "softmax": sums, "margin": 2, "binary": 2}.get(self.ensemble.link)

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        if self.num_classes is not None:
            return class_outputs(self.num_classes)
        names = ["predictionCol", "varianceCol"] if self.single else ["predictionCol"]
        return dict.fromkeys(names, OutputSpec())

    @property
    def optional_outputs(self) -> dict[str, Predictor]:
        return {
            "leafCol": LeafPredictor(self.ensemble),
            "pred_contrib_col": ContributionPredictor(self),
        }

    def with_params(self: T, params: Mapping[str, Any]) -> T:
        if self.num_classes is None:
            return self
        return self._replace(thresholds=read_thresholds(params, self.num_classes))

    def gpu_kernel(self, cuda: Cuda) -> Kernel:
        sums = cuda.tree_scores(self.trees, self.ensemble.values, self.ensemble.sums)
        return lambda x: self._outputs_from_sums(sums(x) + self.ensemble.given_margins(x))

    def jvm_cost(self) -> float:
        return _JVM_SPLIT_COST * self.ensemble.splits_per_row

    @property
    def sizes(self) -> dict[str, Any]:
        """The sizes that MLlib saves and its constructors take, under its names and in order."""
        classes = {"numClasses": self.num_classes} if self.link == "votes" else {}
        return {"numFeatures": self.num_features, **classes}

    @property
    def saved_metadata(self) -> dict[str, Any]:
        return self.sizes if self.single else self.sizes | {"numTrees": len(self.trees)}

    def write(self, folder: Path) -> None:
        """Write the nodes. An ensemble's model adds the weights, beside each tree's params."""
        if self.single:
            files.write_tree(folder / "data", self.trees[0])
        else:
            files.write_trees(folder / "data", self.trees)

    @classmethod
    def read(cls: type[T], fetch: Fetch, metadata: dict[str, Any]) -> T:
        votes = cls.link == "votes"
        return cls.of(*files.read_model(fetch, metadata, votes=votes, single=cls.single))

    def _prepare(self, x: Matrix, describe: Describe) -> Matrix:
        return with_codes(x, self.ensemble.levels)

    def _predict(self, x: Matrix) -> Outputs:
        return self._outputs_from_sums(self._sums(x) + self.ensemble.given_margins(x))

    def _predict_one(self, x: Matrix) -> Outputs:
        return self._outputs_from_sums(
            self.ensemble.sum_row(x[0])[None] + self.ensemble.given_margins(x)
        )

    @functools.cached_property
    def _sums(self) -> Callable[[Matrix], np.ndarray]:
        return tree_scores(self.trees, self.ensemble.values, self.ensemble.sums)

    def _outputs_from_sums(self, sums: np.ndarray) -> Outputs:
        if self.link in ("sum", "mean"):
            values = sums if self.link == "sum" else sums / len(self.trees)
            return dict(zip(("predictionCol", "varianceCol"), values.T, strict=False))
        if self.link == "margin":
            raw = np.hstack([-sums, sums])
            first = scipy.special.expit(-2 * sums)
            probability = np.hstack([first, 1 - first])
        else:
            raw = sums
            probability = shares(sums)
        prediction = best_class(raw, probability, self.thresholds)
        return {"rawPredictionCol": raw, "probabilityCol": probability, "predictionCol": prediction}


class DecisionTreeClassificationPredictor(TreePredictor):
    """Predicts from the class weights in a row's leaf."""

    link = "votes"
    single = True


class DecisionTreeRegressionPredictor(TreePredictor):
    """Predicts the mean and the variance of the labels in a row's leaf."""

    link = "sum"
    single = True


class RandomForestClassificationPredictor(TreePredictor):
    """Predicts from one vote for each tree, which its leaf splits among the classes."""

    link = "votes"


class RandomForestRegressionPredictor(TreePredictor):
    """Predicts the mean of the trees' predictions."""

    link = "mean"


class GBTClassificationPredictor(TreePredictor):
    """Predicts from the trees' weighted sum, which is half the log-odds."""

    link = "margin"


class GBTRegressionPredictor(TreePredictor):
    """Predicts the trees' weighted sum."""

    link = "sum"


@dataclass(frozen=True, eq=False)
class ContributionPredictor(Predictor):
    """Gives the SHAP value of each feature, and then the expected sum, for each of a row's sums.

    As in ``xgboost.spark``, a classifier's are an array of arrays, and a regressor's a vector.
    """

    model: TreePredictor

    @property
    def num_features(self) -> int:
        return self.model.num_features

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        size = self._sums * (self.model.ensemble.num_features + 1)
        arrays = self._sums if self.model.num_classes else None
        return {"pred_contrib_col": OutputSpec(size=size, arrays=arrays)}

    @property
    def _sums(self) -> int:
        """A regression tree's variance is not explained."""
        return self.model.ensemble.sums if self.model.num_classes else 1

    def _prepare(self, x: Matrix, describe: Describe) -> Matrix:
        return self.model._prepare(x, describe)

    def _predict(self, x: Matrix) -> Outputs:
        ensemble = self.model.ensemble
        found = self._explain(x[:, : ensemble.num_features])
        found[:, :, -1] += ensemble.given_margins(x)
        return {"pred_contrib_col": found if self.model.num_classes else found[:, 0]}

    @functools.cached_property
    def _explain(self) -> Callable[[Matrix], np.ndarray]:
        ensemble = self.model.ensemble
        divisor = len(ensemble.trees) if ensemble.link == "mean" else 1
        values = [own[:, : self._sums] / divisor for own in ensemble.values]
        return tree_contributions(ensemble.trees, values, ensemble.covers, self._sums)


@dataclass(frozen=True, eq=False)
class _PerTreePredictor(Predictor):
    ensemble: Ensemble

    @property
    def num_features(self) -> int:
        return self.ensemble.num_features

    def _prepare(self, x: Matrix, describe: object) -> Matrix:
        return np.ascontiguousarray(x) if is_dense(x) else x  # Or each tree would copy them.


class LeafPredictor(_PerTreePredictor):
    """Gives a row's leaf in each tree, counted from the left."""

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        counts = [(len(tree) + 1) // 2 for tree in self.ensemble.trees]
        if self.ensemble.single:
            return {"leafCol": OutputSpec(categories=counts[0])}
        nominal = [{"idx": number, "num_vals": count} for number, count in enumerate(counts)]
        return {"leafCol": OutputSpec(size=len(counts), attributes={"attrs": {"nominal": nominal}})}

    def _predict(self, x: Matrix) -> Outputs:
        leaves = np.hstack([find(x) for find in self._kernels])
        return {"leafCol": leaves[:, 0] if self.ensemble.single else leaves}

    @functools.cached_property
    def _kernels(self) -> list[Callable[[Matrix], np.ndarray]]:
        trees = self.ensemble.trees
        return [tree_scores([tree], [(tree.feature < 0).cumsum()[:, None] - 1]) for tree in trees]


class StagedPredictor(_PerTreePredictor):
    """Gives a boosted model's sum after each tree."""

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        return {"sums": OutputSpec(size=len(self.ensemble.trees))}

    def _predict(self, x: Matrix) -> Outputs:
        return {"sums": np.hstack([score(x) for score in self._kernels]).cumsum(axis=1)}

    @functools.cached_property
    def _kernels(self) -> list[Callable[[Matrix], np.ndarray]]:
        pairs = zip(self.ensemble.trees, self.ensemble.values, strict=True)
        return [tree_scores([tree], [values]) for tree, values in pairs]
