"""Principal components."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from flintml.compute.block import Matrix
from flintml.compute.matrices import stored_as
from flintml.formats.metadata import saved_before
from flintml.formats.parquet import Fetch, Schema, data_rows, only_row, read_rows
from flintml.formats.parquet_writer import dense_vector, matrix_by_columns, write_table
from flintml.predictors.base import Kernel, MLlibPredictor, Outputs, OutputSpec
from flintml.predictors.linear import JVM_PRODUCT_COST

if TYPE_CHECKING:
    from flintml.compute.cuda import Cuda

_STATISTICS: Schema = {"mean": "vector", "singularValues": "vector"}


@dataclass(frozen=True, eq=False)
class PCAPredictor(MLlibPredictor):
    """Projects rows on the components. As in MLlib, it does not center them."""

    components: np.ndarray  # features × k
    explained_variance: np.ndarray
    # MLlib's files lack these two.
    mean: np.ndarray | None = None
    singular_values: np.ndarray | None = None  # of the centered rows

    data_schema: ClassVar[Schema] = {"pc": "matrix", "explainedVariance": "vector"}

    @property
    def num_features(self) -> int:
        return len(self.components)

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        return {"outputCol": OutputSpec(size=self.components.shape[1])}

    def gpu_kernel(self, cuda: Cuda) -> Kernel:
        multiply = cuda.products(self.components)
        return lambda x: {"outputCol": multiply(x)}

    def jvm_cost(self) -> float:
        return JVM_PRODUCT_COST * self.components.size

    @property
    def saved_metadata(self) -> dict[str, Any]:
        return {"hasStatistics": self.mean is not None}

    def write(self, folder: Path) -> None:
        row = matrix_by_columns(self.components), dense_vector(self.explained_variance)
        write_table(folder / "data", self.data_schema, [row])
        if self.mean is not None and self.singular_values is not None:
            row = dense_vector(self.mean), dense_vector(self.singular_values)
            write_table(folder / "statistics", _STATISTICS, [row])

    @classmethod
    def read(cls, fetch: Fetch, metadata: dict[str, Any]) -> PCAPredictor:
        if saved_before(metadata, 2, 0):
            with data_rows(fetch, metadata, {"pc": "matrix"}) as rows:
                return cls(stored_as(only_row(rows)[0], dense=True), np.empty(0))
        mean = singular_values = None
        if metadata.get("hasStatistics"):
            mean, singular_values = only_row(read_rows(fetch("statistics"), _STATISTICS, fetch))
        with data_rows(fetch, metadata, cls.data_schema) as rows:
            components, explained = only_row(rows)
            return cls(stored_as(components, dense=True), explained, mean, singular_values)

    def _predict(self, x: Matrix) -> Outputs:
        return {"outputCol": x @ self.components}
