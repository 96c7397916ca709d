"""The tree estimators' params, and how they become a job."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from flintml.estimator import validation
from flintml.estimator.base import MLlibEstimator
from flintml.estimator.cuml_aliases import NOT_NEEDED, Alias, renamed
from flintml.estimator.trees.model import TreeModel, TreeParams
from flintml.estimator.validation import Rule
from flintml.solvers.base import FitResult
from flintml.solvers.trees import costs
from flintml.solvers.trees.boosting import fit_boosting
from flintml.solvers.trees.forest import fit_forest
from flintml.solvers.trees.grid import TreeGrid
from flintml.solvers.trees.load import load_trees
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job

M = TypeVar("M", bound=TreeModel)

_NAMED_SUBSETS = "auto", "all", "onethird", "sqrt", "log2"


def _is_subset(strategy: str) -> bool:
    if strategy.lower() in _NAMED_SUBSETS:
        return True
    try:
        return 0 < float(strategy) <= (math.inf if strategy.isdecimal() else 1)
    except ValueError:
        return False


_RULES = {
    "maxDepth": Rule(lambda value: 0 <= value <= 30, "must be from 0 to 30"),
    "maxBins": validation.at_least(2),
    "minInstancesPerNode": validation.at_least(1),
    "minWeightFractionPerNode": Rule(lambda v: 0 <= v < 0.5, "must be at least 0, and below 0.5"),
    "minInfoGain": validation.at_least(0),
    "maxMemoryInMB": validation.at_least(0),
    "cacheNodeIds": validation.no_effect(validation.ANYTHING),
    "checkpointInterval": validation.no_effect(
        Rule(lambda v: v == -1 or v >= 1, "must be positive, or -1")
    ),
    "thresholds": validation.THRESHOLDS,
    "numTrees": validation.at_least(1),
    "subsamplingRate": validation.RATE,
    "featureSubsetStrategy": Rule(
        _is_subset,
        f"must be {', '.join(map(repr, _NAMED_SUBSETS))}, a count of features, or a fraction "
        "above 0 and at most 1",
    ),
    "maxIter": validation.at_least(1),
    "stepSize": validation.RATE,
    "validationTol": validation.at_least(0),
}


def _job_for(name: str, settings: TreeSettings, solve: Callable[..., FitResult | None]) -> Job:
    return Job(
        name=name,
        settings=settings,
        solve=solve,
        load=load_trees,
        model_size=costs.least_size,
        prefers_cpu=costs.prefers_cpu,
        fit_grid=TreeGrid(),
    )


class TreeEstimator(MLlibEstimator[M], TreeParams):
    """Base class of the tree estimators. By itself, it fits one tree on all rows and features."""

    _rules: ClassVar = _RULES
    _reads_categories = True
    supportedImpurities: list[str]

    def _check_params(self) -> None:
        super()._check_params()
        validation.enforce(self, {"impurity": validation.any_case(*self.supportedImpurities)})

    def _settings(self, spec: RowSpec) -> dict[str, Any]:
        return {
            "impurity": self._get("impurity").lower(),
            **spec.metadata,
            "max_depth": self._get("maxDepth"),
            "max_bins": self._get("maxBins"),
            "min_instances": self._get("minInstancesPerNode"),
            "min_weight_fraction": self._get("minWeightFractionPerNode"),
            "min_info_gain": self._get("minInfoGain"),
            "max_memory_mb": self._get("maxMemoryInMB"),
            "prune": self._get("pruneTree") is not False,
            "seed": self._get("seed"),
        }

    def _job(self, spec: RowSpec) -> Job:
        return _job_for("Trees", TreeSettings(**self._settings(spec), single_tree=True), fit_forest)


class ForestEstimator(TreeEstimator[M]):
    """Base class of the random forests."""

    _aliases: ClassVar = {
        "n_estimators": Alias("numTrees"),
        "max_depth": Alias("maxDepth", unlimited=30),
        "n_bins": Alias("maxBins"),
        "min_samples_leaf": Alias("minInstancesPerNode"),
        "max_samples": Alias("subsamplingRate"),
        # In both, 1 is one feature and 1.0 is all.
        "max_features": Alias("featureSubsetStrategy", str, unlimited="all"),
        "split_criterion": renamed("impurity", {"mse": "variance"}),
        "random_state": Alias("seed"),
        "min_samples_split": "Use minInstancesPerNode, which limits each child and not the parent.",
        "min_impurity_decrease": "Use minInfoGain, which is in units of MLlib's impurity.",
        "max_leaves": "Use maxDepth or minInstancesPerNode to limit a tree's size.",
        "n_streams": NOT_NEEDED,
        "max_batch_size": NOT_NEEDED,
    }

    def _job(self, spec: RowSpec) -> Job:
        settings = TreeSettings(
            **self._settings(spec),
            trees=self._get("numTrees"),
            feature_subset=self._get("featureSubsetStrategy").lower(),
            subsampling_rate=self._get("subsamplingRate"),
            bootstrap=self._get("bootstrap"),
        )
        return _job_for("Trees", settings, fit_forest)


class BoostingEstimator(TreeEstimator[M]):
    """Base class of the gradient-boosted trees."""

    supportedLossTypes: list[str]

    def _check_params(self) -> None:
        super()._check_params()
        validation.enforce(self, {"lossType": validation.any_case(*self.supportedLossTypes)})

    def _job(self, spec: RowSpec) -> Job:
        subset = self._get("featureSubsetStrategy").lower()
        settings = BoostingSettings(
            **self._settings(spec),
            trees=self._get("maxIter"),
            # MLlib grows each round as a forest of one, for which "auto" is every feature.
            feature_subset="all" if subset == "auto" else subset,
            subsampling_rate=self._get("subsamplingRate"),
            loss=self._get("lossType").lower(),
            step_size=self._get("stepSize"),
            validates=spec.validation is not None,
            validation_tol=self._get("validationTol"),
        )
        return _job_for("Boosted trees", settings, fit_boosting)
