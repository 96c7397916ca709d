"""The DBSCAN estimator and its model."""

import uuid
from typing import Any, ClassVar

from pyspark.ml.param import TypeConverters
from pyspark.ml.param.shared import HasFeaturesCol, HasPredictionCol
from pyspark.sql import DataFrame, functions
from pyspark.sql.types import StructType

from flintml.estimator import validation
from flintml.estimator.base import BaseEstimator
from flintml.estimator.ids import with_fixed_ids, with_new_ids
from flintml.estimator.model import BaseModel
from flintml.estimator.params import HasFeaturesCols, new_param
from flintml.solvers.dbscan import DbscanSettings, prefers_cpu, solve_dbscan
from flintml.spark.conf import Conf
from flintml.spark.data.arrow import require_pandas
from flintml.spark.data.columns import Inputs, id_column, select_inputs
from flintml.spark.report import FitReport
from flintml.spark.runtime.job import in_memory_job
from flintml.spark.runtime.request import StoredRows
from flintml.spark.runtime.retry import require_batch, run_row_job

_JOINED_ROWS = 1 << 18  # in a partition of the result
_RULES = {
    "eps": validation.Rule(lambda eps: 1e-100 <= eps <= 1e100, "must be from 1e-100 to 1e100"),
    "min_samples": validation.Rule(lambda count: 1 <= count < 2**31, "must be from 1 to 2**31 - 1"),
    "metric": validation.one_of("euclidean", "cosine"),
    "algorithm": validation.one_of("auto", "brute", "rbc"),
    "max_mbytes_per_batch": validation.at_least(1),
    "predictionCol": validation.NOT_EMPTY,
    "idCol": validation.NOT_EMPTY,
    **validation.RUN,
}


class _DBSCANParams(HasFeaturesCols, HasFeaturesCol, HasPredictionCol):
    """The params that DBSCAN and its model share."""

    eps = new_param(
        "eps", "the greatest distance at which two rows are neighbors", TypeConverters.toFloat
    )
    min_samples = new_param(
        "min_samples",
        "how many neighbors, itself among them, make a row the core of a cluster",
        TypeConverters.toInt,
    )
    metric = new_param("metric", '"euclidean" or "cosine"', TypeConverters.toString)
    algorithm = new_param(
        "algorithm",
        '"brute" for matrix products, "rbc" for a spatial index, or "auto" to choose by the number '
        "of features; all give the same labels",
        TypeConverters.toString,
    )
    max_mbytes_per_batch = new_param(
        "max_mbytes_per_batch",
        "the most megabytes that a rank uses for distances, and for other ranks' rows",
        TypeConverters.toInt,
    )
    idCol = new_param(
        "idCol",
        "a column of unique integers or strings, which can save storing a copy of the frame",
        TypeConverters.toString,
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(
            eps=0.5, min_samples=5, metric="euclidean", algorithm="auto", idCol="unique_id"
        )

    def getFeaturesCol(self) -> Any:
        """The column, or as in spark-rapids-ml the list of columns."""
        return self._features()

    def _select(self, dataset: DataFrame, ids: str | None, conf: Conf) -> Inputs:
        return select_inputs(dataset, self._features(), ids=ids, float32=conf.float32_inputs)

    def _check(self, dataset: DataFrame) -> tuple[Conf, str | None]:
        """Check all that needs no row. Return the settings, and the id column if there is one."""
        require_batch(dataset)
        validation.enforce(self, _RULES)
        self._check_outputs(dataset.columns)
        conf = self._conf(dataset.sparkSession)
        ids = self._get("idCol") if self.isSet("idCol") else None
        self._select(dataset, ids, conf)
        return conf, ids


class DBSCANModel(BaseModel, _DBSCANParams):
    """DBSCAN's params, with a ``transform`` that clusters the DataFrame that it is given.

    ``DBSCAN.fit`` returns this model, which holds no rows. ``transform`` does its work at once, and
    adds ``predictionCol``, in which noise is -1. ``fit_report`` describes the latest such call.
    """

    _settable = "device", "eps", "min_samples", "metric", "algorithm", "max_mbytes_per_batch"

    def __repr__(self) -> str:
        shown = (f"{name}={self._get(name)}" for name in ("eps", "min_samples", "metric"))
        return f"DBSCANModel: uid={self.uid}, {', '.join(shown)}"

    def _transform(self, dataset: DataFrame) -> DataFrame:
        conf, own_ids = self._check(dataset)
        require_pandas("to read the labels")
        ids = own_ids or f"id_{uuid.uuid4().hex}"
        frame = with_fixed_ids(dataset, ids) if own_ids else with_new_ids(dataset, ids)
        settings = DbscanSettings(
            eps=self._get("eps"),
            min_samples=self._get("min_samples"),
            metric=self._get("metric"),
            algorithm=self._get("algorithm"),
            max_megabytes=self._get("max_mbytes_per_batch"),
            id_column=own_ids,
        )
        inputs = {"rows": self._select(frame, ids, conf)}
        job = in_memory_job("DBSCAN", settings, solve_dbscan, prefers_cpu=prefers_cpu)
        labels, self.fit_report = run_row_job(inputs, job, conf)
        labeled = _with_labels(frame, ids, labels, self.fit_report, self._get("predictionCol"))
        return labeled if own_ids else labeled.drop(ids)


def _with_labels(
    frame: DataFrame, ids: str, stored: StoredRows, report: FitReport, name: str
) -> DataFrame:
    key, id_type = id_column(frame, ids)
    labels = stored.frame(StructType().add("id", id_type).add("label", "integer"))
    # Spark knows neither side's size. Left alone, it would sort both into 200 partitions, or bring
    # the labels to the driver. It keeps our count only if a step (here toDF) follows the shuffle.
    partitions = max(report.ranks, sum(report.rows_per_rank) // _JOINED_ROWS)
    added = [f"{part}_{uuid.uuid4().hex}" for part in ("id", "label")]
    labels = labels.repartition(partitions, "id").toDF(*added).hint("shuffle_hash")
    joined = frame.join(labels, key == labels[added[0]], "left")
    changed = functions.raise_error(
        f"Id column {ids!r} holds a value that it did not hold when DBSCAN read it. "
        "Use ids that do not change, or leave idCol unset."
    )
    # As in MLlib, it replaces a column whose name differs only in its letter case.
    return joined.withColumn(name, functions.coalesce(labels[added[1]], changed)).drop(*added)


class DBSCAN(BaseEstimator[DBSCANModel], _DBSCANParams):
    """Density-based clustering, which finds the number of clusters and marks outliers as noise.

    A row is a core row if

        count(rows within eps of it, itself included) >= min_samples

    Core rows within ``eps`` of each other share a cluster. Any other row joins the cluster of its
    nearest core row within ``eps``, or else is noise and is labeled -1.

    ``fit`` only checks the params and the columns. The model's ``transform`` does the work. MLlib
    has no DBSCAN, so the params are spark-rapids-ml's.

    Args:
        eps: The greatest distance at which two rows are neighbors. Default 0.5.
        min_samples: How many neighbors make a core row. Default 5.
        metric: "euclidean" (the default) or "cosine".
        idCol: A column of unique integers or strings, which can save storing a copy of the rows.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.clustering import DBSCAN
        >>> df = spark.createDataFrame([([0.0],), ([0.1],), ([9.0],)], "features array<double>")
        >>> labeled = DBSCAN(eps=0.5, min_samples=2, num_workers=1).fit(df).transform(df)
        >>> [row.prediction for row in labeled.sort("features").collect()]
        [0, 0, -1]

    References:
        Ester, Kriegel, Sander and Xu, "A density-based algorithm for discovering clusters in large
        spatial databases with noise", KDD 1996.
    """

    _rules: ClassVar = _RULES
    _aliases: ClassVar = {"calc_core_sample_indices": "No list of core rows is kept: leave it out."}

    def _fit_model(self, dataset: DataFrame) -> DBSCANModel:
        self._check(dataset)
        return self._copyValues(DBSCANModel()._resetUid(self.uid))
