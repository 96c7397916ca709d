"""The tree estimators' params, and how they become a job."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from flintml.estimator import validation
from flintml.estimator.base import MLlibEstimator
from flintml.estimator.trees.model import TreeModel, TreeParams
from flintml.estimator.validation import Rule
from flintml.solvers.trees import costs
from flintml.solvers.trees.boosting import fit_boosting
from flintml.solvers.trees.forest import fit_forest
from flintml.solvers.trees.load import load_trees
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings, TreesFit
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job

M = TypeVar("M", bound=TreeModel)

_NAMED_SUBSETS = "auto", "all", "onethird", "sqrt", "log2"
_RATE = Rule(lambda value: 0 < value <= 1, "must be above 0, and at most 1")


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
    "subsamplingRate": _RATE,
    "featureSubsetStrategy": Rule(
        _is_subset,
        f"must be {', '.join(map(repr, _NAMED_SUBSETS))}, a count of features, or a fraction "
        "above 0 and at most 1",
    ),
    "maxIter": validation.at_least(1),
    "stepSize": _RATE,
    "validationTol": validation.at_least(0),
}


def _job_for(name: str, settings: TreeSettings, solve: Callable[..., TreesFit | None]) -> Job:
    return Job(
        name=name,
        settings=settings,
        solve=solve,
        load=load_trees,
        model_size=costs.least_size,
        prefers_cpu=costs.prefers_cpu,
    )


class TreeEstimator(MLlibEstimator[M], TreeParams):
    """Fits one tree, on every row and every feature."""

    _model_class: ClassVar[type]
    _rules: ClassVar = _RULES
    _reads_categories = True
    supportedImpurities: list[str]

    def _check_params(self) -> None:
        super()._check_params()
        validation.enforce(self, {"impurity": validation.any_case(*self.supportedImpurities)})

    def _settings(self, spec: RowSpec) -> dict[str, Any]:
        names = ((feature, spec.feature_name(feature)) for feature, _ in spec.arities)
        return {
            "impurity": self._get("impurity").lower(),
            "num_classes": None if self._binary_labels else spec.num_classes,
            "arities": spec.arities,
            "names": tuple((feature, name) for feature, name in names if name is not None),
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
        return _job_for("Trees", TreeSettings(**self._settings(spec)), fit_forest)

    def _model(self, result: TreesFit) -> M:
        classes = 2 if self._binary_labels else result.num_classes
        if classes is not None:
            validation.check_threshold_count(self._get("thresholds"), classes)
        return self._model_class(result.trees, result.weights, result.num_features)


class ForestEstimator(TreeEstimator[M]):
    def _settings(self, spec: RowSpec) -> dict[str, Any]:
        return super()._settings(spec) | {
            "trees": self._get("numTrees"),
            "feature_subset": self._get("featureSubsetStrategy").lower(),
            "subsampling_rate": self._get("subsamplingRate"),
            "bootstrap": self._get("bootstrap"),
        }


class BoostingEstimator(TreeEstimator[M]):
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
