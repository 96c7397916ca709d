"""What explains every model of trees: SHAP values, and importances by name."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from pyspark.ml.param import TypeConverters
from pyspark.sql import Column, DataFrame

from flintml.errors import InvalidParamError
from flintml.estimator.outputs import with_outputs
from flintml.estimator.params import HasFeaturesCols, new_param
from flintml.estimator.predictions import PredictingModel
from flintml.predictors.base import Predictor
from flintml.predictors.trees import TreePredictor
from flintml.spark.data.block_format import RowSpec
from flintml.spark.transform.task import Packing

P = TypeVar("P", bound=TreePredictor)

_IMPORTANCES = "weight", "gain", "cover", "total_gain", "total_cover"
_MAX_CONTRIBUTIONS = 10_000  # for a row. A batch of 10,000 rows then takes 800 MB.


class HasContributions(HasFeaturesCols):
    """Adds ``pred_contrib_col``."""

    pred_contrib_col = new_param(
        "pred_contrib_col",
        "if set, a column for each feature's SHAP value, followed by the expected raw prediction",
        TypeConverters.toString,
    )

    def _is_ours(self, name: str) -> bool:
        return name == "pred_contrib_col" or super()._is_ours(name)


class ExplainedModel(PredictingModel[P], HasContributions):
    """Base class of all models of trees. It knows its features' names."""

    _names: Mapping[int, str] = {}

    @property
    def featureNames(self) -> list[str]:
        """Each feature's column or name in the vector's metadata, or else "f" and its index."""
        return list(map(self._name_of, range(self.numFeatures)))

    def get_feature_importances(self, importance_type: str = "weight") -> dict[str, float]:
        """The importance of each feature that has a split, by name and with the largest first.

        Args:
            importance_type: "weight" counts its splits. "total_gain" sums what they took off the
                loss, and "total_cover" the weight of their rows. "gain" and "cover" are the means.
        """
        if importance_type not in _IMPORTANCES:
            raise InvalidParamError(
                f"importance_type must be among {', '.join(_IMPORTANCES)}. Got {importance_type!r}."
            )
        features = np.concatenate([tree.feature for tree in self._predictor.trees])
        by_node = self._gains() if "gain" in importance_type else self._predictor.ensemble.covers
        used, which = np.unique(features[features >= 0], return_inverse=True)
        counts = np.bincount(which)
        totals = np.bincount(which, np.concatenate(by_node)[features >= 0])
        found = {"weight": counts, "gain": totals / counts, "cover": totals / counts}
        values = found.get(importance_type, totals)
        order = np.argsort(-values, kind="stable")
        return {self._name_of(int(used[i])): float(values[i]) for i in order}

    def _gains(self) -> list[np.ndarray]:
        """For each tree, what each split took off the loss. MLlib's gains are means over rows."""
        ensemble = self._predictor.ensemble
        return [t.gain * cover for t, cover in zip(ensemble.trees, ensemble.covers, strict=True)]

    def _name_of(self, feature: int) -> str:
        return self._names.get(feature, f"f{feature}")

    def _note_columns(self, spec: RowSpec) -> None:
        super()._note_columns(spec)
        self._names = dict(spec.metadata["names"])

    def _with_optional_output(self, dataset: DataFrame, param: str) -> DataFrame:
        if param == "pred_contrib_col":
            size = self._predictor.optional_outputs[param].outputs[param].size or 0
            if size > _MAX_CONTRIBUTIONS:
                raise InvalidParamError(
                    f"pred_contrib_col would have {size:,} values for each row, but the limit is "
                    f"{_MAX_CONTRIBUTIONS:,}. Unset it, or explain a few rows with load_local."
                )
        return super()._with_optional_output(dataset, param)

    def _unpacked(self, dataset: DataFrame, scores: Column, predictor: Predictor) -> DataFrame:
        """Add a predictor's outputs from the jar, which gives an array even for a lone scalar."""
        outputs = predictor.outputs
        packed = scores[0] if Packing(outputs).is_scalar else scores
        return with_outputs(dataset, self, packed, outputs)

    def _saves_as_stock(self) -> bool:
        return not self._get("pred_contrib_col") and super()._saves_as_stock()

    def _extras(self) -> dict[str, Any]:
        return {**super()._extras(), "featureNames": dict(self._names)}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        super()._restore_extras(extras)
        self._names = {int(i): str(name) for i, name in extras.get("featureNames", {}).items()}
