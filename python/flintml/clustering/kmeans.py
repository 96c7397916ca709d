"""The KMeans estimator and its model."""

import functools
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pyspark.ml import clustering as stock
from pyspark.sql import DataFrame, SparkSession

from flintml.compute import matrices
from flintml.compute.block import is_dense
from flintml.estimator import validation
from flintml.estimator.base import MLlibEstimator
from flintml.estimator.cuml_aliases import NOT_NEEDED, Alias, renamed
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.predictions import PredictingModel
from flintml.estimator.summaries.clustering import kmeans_summary
from flintml.predictors.kmeans import KMeansPredictor
from flintml.solvers.kmeans import KMeansGrid, KMeansSettings, fit_kmeans, load_kmeans
from flintml.solvers.sizes import for_moments
from flintml.spark.classic.stock_centers import centers_in_jvm
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.validation import describe_features
from flintml.spark.runtime.job import Job
from flintml.spark.transform.dispatch import rows_can_reach_python


class _KMeansParams(HasFeaturesCols, stock._KMeansParams):
    """MLlib's params of KMeans, with flintml's added."""

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(seed=0)  # The stock default changes from one process to the next.


class KMeansModel(PredictingModel[KMeansPredictor], _KMeansParams):
    """Cluster centers, which assign each row to the nearest one.

    ``KMeans.fit`` returns this model. ``transform`` adds the center's index in ``clusterCenters()``
    as ``predictionCol``, and ``summary`` has the training cost and the clusters' sizes.
    ``fit_report`` describes the fit, and ``cpu()`` gives the same model as pyspark's class.

    Examples:
        >>> from flintml.clustering import KMeans, KMeansModel
        >>> df = spark.createDataFrame([([0.0],), ([10.0],)], "features array<double>")
        >>> KMeans(k=2).fit(df).save("kmeans")
        >>> model = KMeansModel.load("kmeans")
        >>> model.clusterCenters()[model.predict([9.0])].round(3).tolist()
        [10.0]
    """

    _stock_class = stock.KMeansModel
    _stock_reads_arrays = True
    _predictor_class = KMeansPredictor
    _summarize = kmeans_summary

    def clusterCenters(self) -> list[np.ndarray]:
        """The centers, as one dense array for each cluster."""
        centers = self._predictor.centers
        return list(centers.copy() if is_dense(centers) else centers.toarray())

    @property
    def cluster_centers_(self) -> list[list[float]]:
        """``clusterCenters()``, as spark-rapids-ml gives them."""
        return matrices.stored_as(self._predictor.centers, dense=True).tolist()

    def __repr__(self) -> str:
        return (
            f"KMeansModel: uid={self.uid}, k={self._predictor.centers.shape[0]}, "
            f"distanceMeasure={self.getDistanceMeasure()}, numFeatures={self.numFeatures}"
        )

    def _transform_in_jvm(self, dataset: DataFrame, predictor: KMeansPredictor) -> DataFrame:
        if is_dense(predictor.centers) or not rows_can_reach_python():
            return super()._transform_in_jvm(dataset, predictor)
        # MLlib would walk along each sparse center for every row, where we read only the row's
        # own columns. That is worth the trip to Python.
        return self._transform_in_python(dataset, predictor, on_gpu=False)

    def _jvm_arguments(self) -> list[Any]:
        return [centers_in_jvm(self._configured().scaled_centers(), self.getDistanceMeasure())]

    def _write_data(self, folder: Path, spark_version: str) -> None:
        self._configured().write(folder)  # The distance decides the saved centers' length.


class KMeans(MLlibEstimator[KMeansModel], _KMeansParams):
    """K-means clustering, by Euclidean or cosine distance.

    Lloyd's iterations find ``k`` centers that locally minimize

        sum over rows of weight * distance(row, nearest center)

    where the distance is squared Euclidean, or 1 - cosine. A seed gives the same centers however
    the rows are split or ordered, but not the centers that it gives in MLlib.

    It takes all the params of ``pyspark.ml.clustering.KMeans``, and adds ``featuresCols``,
    ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can be a vector or an
    array.

    Args:
        k: The number of clusters. Default 2.
        distanceMeasure: "euclidean" (the default) or "cosine".
        initMode: How the first centers are chosen: "k-means||" (the default) or "random".
        maxIter: The most iterations. Default 20.
        tol: The fit ends when no center moves farther than this. Default 1e-4.
        seed: Default 0, whereas pyspark's default differs between processes.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.clustering import KMeans
        >>> rows = [([0.0],), ([2.0],), ([10.0],), ([12.0],)]
        >>> df = spark.createDataFrame(rows, "features array<double>")
        >>> model = KMeans(k=2).fit(df)
        >>> sorted(center.round(3).tolist() for center in model.clusterCenters())
        [[1.0], [11.0]]

    References:
        Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, "Scalable K-Means++", VLDB 2012.
    """

    _stock_class = stock.KMeans
    _model_class = KMeansModel
    _rules: ClassVar = {
        "k": validation.at_least(2),
        "initMode": validation.one_of("k-means||", "random"),
        "initSteps": validation.at_least(1),
        "distanceMeasure": validation.one_of("euclidean", "cosine"),
        "solver": validation.no_effect(validation.one_of("auto", "row", "block")),
    }
    _aliases: ClassVar = {
        "n_clusters": Alias("k"),
        "max_iter": Alias("maxIter"),
        "random_state": Alias("seed"),
        "init": renamed("initMode", {"scalable-k-means++": "k-means||"}),
        "n_init": "Fit once for each seed, and keep the lowest summary.trainingCost.",
        "oversampling_factor": "It is always 2. Raise initSteps for more candidates.",
        "max_samples_per_batch": NOT_NEEDED,
    }

    def _job(self, spec: RowSpec) -> Job:
        settings = KMeansSettings(
            k=self.getK(),
            init_mode=self.getInitMode(),
            init_steps=self.getInitSteps(),
            max_iter=self.getMaxIter(),
            tol=self.getTol(),
            seed=self.getSeed(),
            cosine=self.getDistanceMeasure() == "cosine",
        )
        # Not by the spec's precision: a column of floats gives the same model as one of doubles.
        float32 = self._conf(SparkSession.active()).float32_inputs
        where = describe_features(spec)
        load = functools.partial(load_kmeans, where=where, float32=float32)
        return Job(
            name="KMeans",
            settings=settings,
            solve=fit_kmeans,
            load=load,
            model_size=for_moments,
            fit_grid=KMeansGrid(where=where, float32=float32),
        )
