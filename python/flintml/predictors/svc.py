"""A linear support vector classifier, which compares a row's one margin with a threshold."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from flintml.compute.block import Matrix
from flintml.errors import InvalidParamError
from flintml.formats.parquet import Fetch, Schema, data_rows, only_row
from flintml.formats.parquet_writer import dense_vector, write_table
from flintml.predictors.base import Outputs, OutputSpec
from flintml.predictors.classes import class_outputs
from flintml.predictors.linear import LinearPredictor


@dataclass(frozen=True, eq=False)
class SVCPredictor(LinearPredictor):
    """Predicts the class 1 where the margin is above the threshold, and otherwise 0."""

    coefficients: np.ndarray  # (features,)
    intercept: float
    threshold: float = 0.0

    num_classes = 2
    param_names = ("threshold",)
    data_schema: ClassVar[Schema] = {"coefficients": "vector", "intercept": pa.float64()}

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        return class_outputs(self.num_classes, probabilities=False)

    @property
    def margin_terms(self) -> tuple[Matrix, np.ndarray]:
        return self.coefficients[None], np.array([self.intercept])

    def outputs_from_margins(self, margins: np.ndarray) -> Outputs:
        return {
            "rawPredictionCol": np.hstack([-margins, margins]),
            "predictionCol": 1.0 * (margins[:, 0] > self.threshold),
        }

    def with_params(self, params: Mapping[str, Any]) -> SVCPredictor:
        if math.isnan(threshold := float(params.get("threshold", 0.0))):
            raise InvalidParamError("threshold must be a number. Got nan.")
        return self._replace(threshold=threshold)

    def write(self, folder: Path) -> None:
        row = dense_vector(self.coefficients), self.intercept
        write_table(folder / "data", self.data_schema, [row])

    @classmethod
    def read(cls, fetch: Fetch, metadata: dict[str, Any]) -> SVCPredictor:
        with data_rows(fetch, metadata, cls.data_schema) as rows:
            return cls(*only_row(rows))
