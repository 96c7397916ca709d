"""Principal component analysis."""

from typing import Any, ClassVar

import numpy as np
from pyspark.ml import feature as stock
from pyspark.ml.linalg import DenseMatrix, DenseVector

from flintml.compute.gain import if_small_or_narrow
from flintml.errors import InvalidParamError, NoSummaryError, warn
from flintml.estimator import validation
from flintml.estimator.base import MLlibEstimator
from flintml.estimator.cuml_aliases import NOT_NEEDED, Alias
from flintml.estimator.model import MLlibModel
from flintml.estimator.params import HasInputCols
from flintml.predictors.pca import PCAPredictor
from flintml.solvers.base import Convergence
from flintml.solvers.pca import PCASettings, fit_pca, load_pca, pca_size
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job


class PCAModel(MLlibModel[PCAPredictor], HasInputCols, stock._PCAParams):
    """Principal components, on which rows are projected.

    ``PCA.fit`` returns this model. ``transform`` adds ``row · pc`` as ``outputCol``. As in MLlib,
    it does not center the rows. ``fit_report`` describes the fit, and ``cpu()`` gives the same
    model as pyspark's class.
    """

    _stock_class = stock.PCAModel
    _predictor_class = PCAPredictor

    @property
    def pc(self) -> DenseMatrix:
        """The principal components, as the columns of a features × k matrix."""
        num_features, k = self._predictor.components.shape
        return DenseMatrix(num_features, k, self._predictor.components.flatten(order="F"))

    @property
    def explainedVariance(self) -> DenseVector:
        """Each component's share of the variance."""
        return DenseVector(self._predictor.explained_variance.copy())

    @property
    def mean(self) -> list[float]:
        """The mean of the fitted rows, as in spark-rapids-ml."""
        return self._statistic(self._predictor.mean)

    mean_ = mean

    @property
    def singular_values_(self) -> list[float]:
        """The centered rows' singular value for each component, as in spark-rapids-ml."""
        return self._statistic(self._predictor.singular_values)

    @property
    def components_(self) -> list[list[float]]:
        """``pc``, as spark-rapids-ml gives it: one component to a row."""
        return self._predictor.components.T.tolist()

    @property
    def explained_variance_ratio_(self) -> list[float]:
        """``explainedVariance``, as spark-rapids-ml gives it."""
        return self._predictor.explained_variance.tolist()

    def _statistic(self, values: np.ndarray | None) -> list[float]:
        if values is None:
            raise NoSummaryError(
                "This PCAModel was loaded from files that hold neither the rows' mean nor their "
                "singular values. Fit it again, or take the mean with pyspark.ml.stat.Summarizer."
            )
        return values.tolist()

    def __repr__(self) -> str:
        return f"PCAModel: uid={self.uid}, k={self._predictor.components.shape[1]}"

    def _jvm_arguments(self) -> list[Any]:
        return [self.pc, self.explainedVariance]


class PCA(MLlibEstimator[PCAModel], HasInputCols, stock._PCAParams):
    """Principal component analysis of dense or sparse rows, with any number of features.

    The components are the top ``k`` eigenvectors of the features' covariance matrix C. They

        maximize trace(V' C V) over features x k matrices V with orthonormal columns

    They come from one pass that sums C, or for wide rows from block Lanczos. Unlike in MLlib, a
    component's sign is fixed: its first large entry is positive.

    It takes all the params of ``pyspark.ml.feature.PCA``, and adds ``inputCols``, ``num_workers``,
    ``device``, ``float32_inputs`` and ``verbose``. Features can be a vector or an array.

    Args:
        k: The number of components. It must be set.
        inputCol: The column of features.
        outputCol: The column of projected rows that the model adds.
        inputCols: Numeric columns to read instead of ``inputCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.feature import PCA
        >>> df = spark.range(10).selectExpr("array(3d * id, 4d * id) AS features")
        >>> model = PCA(k=1, inputCol="features", outputCol="projected").fit(df)
        >>> model.pc.toArray().round(3).tolist()
        [[0.6], [0.8]]

    References:
        Jolliffe, "Principal Component Analysis", second edition, Springer 2002.
    """

    _stock_class = stock.PCA
    _model_class = PCAModel
    _rules: ClassVar = {"k": validation.at_least(1)}
    _aliases: ClassVar = {
        "n_components": Alias("k"),
        "whiten": "Use a StandardScaler on the output column.",
        "svd_solver": NOT_NEEDED,
    }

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

    def _check_convergence(self, convergence: Convergence) -> None:
        if not convergence.converged:
            warn(
                "PCA did not converge: some components are still mixed, as their variances lie too "
                "close together or are lost in rounding. Lower k, or look for extreme rows and "
                "nearly equal features."
            )
