"""Principal component analysis."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pyspark.ml import feature as stock
from pyspark.ml.linalg import DenseMatrix, DenseVector, MatrixUDT, VectorUDT
from pyspark.sql import Column
from pyspark.sql.types import StructType

from flintml.compute.gain import if_small_or_narrow
from flintml.errors import InvalidParamError, NoSummaryError, warn
from flintml.estimator import formats, validation
from flintml.estimator.base import MLlibEstimator
from flintml.estimator.model import MLlibModel
from flintml.estimator.outputs import Outputs
from flintml.estimator.params import HasInputCols
from flintml.formats.models import read_pca
from flintml.formats.parquet import Fetch, Kind, only_row, read_rows
from flintml.solvers.pca import PCAFit, PCASettings, fit_pca, load_pca, pca_size
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job
from flintml.spark.transform.scorers import Products

_STATISTICS = StructType().add("mean", VectorUDT()).add("singularValues", VectorUDT())


class PCAModel(MLlibModel, HasInputCols, stock._PCAParams):
    """Projects rows on the components that :class:`PCA` found. As in MLlib, it does not center."""

    _stock_class = stock.PCAModel
    _data_schema = StructType().add("pc", MatrixUDT()).add("explainedVariance", VectorUDT())

    def __init__(
        self,
        components: np.ndarray,
        explained_variance: np.ndarray,
        statistics: dict[str, np.ndarray] | None = None,
    ) -> None:
        super().__init__()
        self._components = components
        self._explained_variance = explained_variance
        self._statistics = statistics  # those of ``_STATISTICS``, which MLlib's files lack

    @property
    def numFeatures(self) -> int:
        return len(self._components)

    @property
    def pc(self) -> DenseMatrix:
        """The components, one to a column."""
        num_features, k = self._components.shape
        return DenseMatrix(num_features, k, self._components.flatten(order="F"))

    @property
    def explainedVariance(self) -> DenseVector:
        """Each component's share of the variance."""
        return DenseVector(self._explained_variance.copy())

    @property
    def mean(self) -> list[float]:
        """The mean of the fitted rows, as in spark-rapids-ml."""
        return self._statistic("mean")

    mean_ = mean

    @property
    def singular_values_(self) -> list[float]:
        """The centered rows' singular value for each component, as in spark-rapids-ml."""
        return self._statistic("singularValues")

    @property
    def components_(self) -> list[list[float]]:
        """``pc``, as spark-rapids-ml gives it: one component to a row."""
        return self._components.T.tolist()

    @property
    def explained_variance_ratio_(self) -> list[float]:
        """``explainedVariance``, as spark-rapids-ml gives it."""
        return self._explained_variance.tolist()

    def _statistic(self, name: str) -> list[float]:
        if self._statistics is None:
            raise NoSummaryError(
                "This PCAModel was loaded from files that hold neither the rows' mean nor their "
                "singular values. Fit it again, or take the mean with pyspark.ml.stat.Summarizer."
            )
        return self._statistics[name].tolist()

    def __repr__(self) -> str:
        return f"PCAModel: uid={self.uid}, k={self._components.shape[1]}"

    def _jvm_arguments(self) -> list[Any]:
        return [self.pc, self.explainedVariance]

    def _scorer(self) -> Products:
        return Products(self._components.T)

    def _outputs(self, scores: Column) -> Outputs:
        return {"outputCol": (scores, {"num_attrs": self._components.shape[1]})}

    def _data_rows(self) -> list[tuple]:
        return [(self.pc, self.explainedVariance)]

    def _metadata(self, spark_version: str) -> dict[str, Any]:
        return super()._metadata(spark_version) | {"hasStatistics": self._statistics is not None}

    def _write_data(self, folder: Path, spark_version: str) -> None:
        super()._write_data(folder, spark_version)
        if self._statistics is not None:
            row = tuple(DenseVector(self._statistics[name]) for name in _STATISTICS.names)
            formats.write_table(folder / "statistics", _STATISTICS, [row])

    @classmethod
    def _read_data(cls, fetch: Fetch, metadata: dict[str, Any]) -> "PCAModel":
        statistics = None
        if metadata.get("hasStatistics"):
            kinds: dict[str, Kind] = dict.fromkeys(_STATISTICS.names, "vector")
            row = only_row(read_rows(fetch("statistics"), kinds, fetch))
            statistics = dict(zip(kinds, row, strict=True))
        return cls(*read_pca(fetch, metadata), statistics)


class PCA(MLlibEstimator[PCAModel], HasInputCols, stock._PCAParams):
    """PCA with the params of ``pyspark.ml.feature.PCA``."""

    _stock_class = stock.PCA
    _rules: ClassVar = {"k": validation.at_least(1)}

    def _job(self, spec: RowSpec) -> Job:
        if not self.isDefined(self.k):
            raise InvalidParamError("PCA: set k, the number of components.")
        return Job(
            name="PCA",
            settings=PCASettings(self.getK()),
            solve=fit_pca,
            load=load_pca,
            model_size=pca_size,
            prefers_cpu=if_small_or_narrow,
        )

    def _model(self, result: PCAFit) -> PCAModel:
        if not result.convergence.converged:
            warn(
                "PCA did not converge: some components are still mixed, as their variances lie too "
                "close together or are lost in rounding. Lower k, or look for extreme rows and "
                "nearly equal features."
            )
        statistics = {"mean": result.mean, "singularValues": result.singular_values}
        return PCAModel(result.components, result.explained_variance, statistics)
