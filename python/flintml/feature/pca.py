"""Principal component analysis."""

from typing import Any, ClassVar

import numpy as np
from pyspark.ml import feature as stock
from pyspark.ml.linalg import DenseMatrix, DenseVector, MatrixUDT, VectorUDT
from pyspark.sql import Column
from pyspark.sql.types import StructType

from flintml.compute.gain import if_small_or_narrow
from flintml.errors import InvalidParamError, warn
from flintml.estimator import rules
from flintml.estimator.base import FlintEstimator
from flintml.estimator.model import FlintModel
from flintml.estimator.outputs import Outputs
from flintml.estimator.params import HasInputCols
from flintml.local.files.models import read_pca
from flintml.local.files.tables import Fetch
from flintml.solvers.pca import PCAFit, PCASettings, fit_pca, load_pca, pca_size
from flintml.spark.packed import RowSpec
from flintml.spark.scoring.tasks import Products
from flintml.spark.task import Job


class PCAModel(FlintModel, HasInputCols, stock._PCAParams):
    """Projects rows on the components that :class:`PCA` found. As in MLlib, it does not centre."""

    _stock_class = stock.PCAModel
    _data_schema = StructType().add("pc", MatrixUDT()).add("explainedVariance", VectorUDT())

    def __init__(self, components: np.ndarray, explained_variance: np.ndarray) -> None:
        super().__init__()
        self._components = components
        self._explained_variance = explained_variance

    @property
    def numFeatures(self) -> int:
        return len(self._components)

    @property
    def pc(self) -> DenseMatrix:
        """The components, one to a column."""
        width, k = self._components.shape
        return DenseMatrix(width, k, self._components.flatten(order="F"))

    @property
    def explainedVariance(self) -> DenseVector:
        """Each component's share of the variance."""
        return DenseVector(self._explained_variance.copy())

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

    @classmethod
    def _read_data(cls, fetch: Fetch, metadata: dict[str, Any]) -> "PCAModel":
        return cls(*read_pca(fetch, metadata))


class PCA(FlintEstimator[PCAModel], HasInputCols, stock._PCAParams):
    """PCA with the params of ``pyspark.ml.feature.PCA``."""

    _stock_class = stock.PCA
    _rules: ClassVar = {"k": rules.at_least(1)}

    def _job(self, spec: RowSpec) -> Job:
        if not self.isDefined(self.k):
            raise InvalidParamError("PCA: set k, the number of components.")
        return Job(PCASettings(self.getK()), fit_pca, load_pca, pca_size, if_small_or_narrow)

    def _model(self, result: PCAFit) -> PCAModel:
        if not result.convergence.converged:
            warn(
                f"PCA stopped after {result.convergence.iterations} passes over the rows. Some "
                "components' variances lie so close that they are still mixed. Try another k."
            )
        return PCAModel(result.components, result.explained_variance)
