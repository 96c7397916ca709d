"""Makes MLlib's own model of a feature stage from the data that ranks have fitted."""

import math
import tempfile
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml import Transformer, feature
from pyspark.ml.linalg import DenseVector, SparseVector
from pyspark.sql import SparkSession, functions

from flintml.errors import FlintError, ModelFileError
from flintml.formats.features import FEATURE_SCHEMAS
from flintml.formats.metadata import write_header
from flintml.formats.parquet_writer import write_table
from flintml.serving.stages.base import FittedStage, compresses_to_sparse
from flintml.spark.backend import backend_of
from flintml.spark.classic.stock_features import new_feature_model
from flintml.spark.classic.stock_files import as_cell
from flintml.spark.stock_errors import spark_errors


class StockModelError(FlintError):
    """This Spark does not let flintml build one of its models."""


def stock_model(estimator: Any, fitted: FittedStage, spark: SparkSession) -> Transformer:
    """The model that the estimator's own ``fit`` would return, if that had found this data."""
    if fitted.name == "Bucketizer":
        return estimator._copyValues(feature.Bucketizer(**fitted.params))
    data = {column: _stored(fitted, column) for column in fitted.data}
    refusals: tuple[type[Exception], ...] = ModelFileError, *spark_errors()
    try:
        if backend_of(spark).has_jvm:
            return new_feature_model(spark, estimator, fitted.name, data)
        if fitted.name == "ImputerModel":
            return estimator._copyValues(_imputer_model(spark, estimator, fitted.data))
        return estimator._copyValues(_loaded(spark, estimator.uid, fitted.name, data))
    except refusals as error:
        cause = str(error).strip().partition("\n")[0]
        raise StockModelError(f"Cannot build a {fitted.name} in this Spark: {cause}") from error


def _stored(fitted: FittedStage, column: str) -> Any:
    """A column of the data. An array becomes a vector, in the storage that MLlib would choose."""
    if not isinstance(values := fitted.data[column], np.ndarray):
        return values
    indices, is_old = np.flatnonzero(values), fitted.saved_before(4, 1)
    if column != "idf" and compresses_to_sparse(len(indices), len(values), is_old):
        return SparseVector(len(values), indices, values[indices])
    return DenseVector(values)


def _loaded(spark: SparkSession, uid: str, name: str, data: dict[str, Any]) -> Any:
    """Have a Connect server load the model, since a client can call no constructor."""
    from pyspark.ml.connect.readwrite import RemoteMLReader  # Spark 3.5 lacks it.

    schema = FEATURE_SCHEMAS[name]
    metadata = {
        "class": f"org.apache.spark.ml.feature.{name}",
        "uid": uid,
        "timestamp": 0,
        "sparkVersion": spark.version,
        "paramMap": {},
        "defaultParamMap": {},
    }
    backend = backend_of(spark)
    # The one folder that a server and its executors can be expected to share.
    warehouse = backend.setting("spark.sql.warehouse.dir")
    if warehouse is None:
        raise ModelFileError("spark.sql.warehouse.dir is hidden.")
    folder = backend.folder(f"{warehouse.rstrip('/')}/flintml-{uuid.uuid4().hex}")
    try:
        with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
            write_table(Path(staging, "data"), schema, [tuple(as_cell(data[n]) for n in schema)])
            write_header(Path(staging), metadata, {})
            folder.write_model(Path(staging))
        # Not ``load``, which needs this session to be active on this thread.
        session: Any = spark
        return RemoteMLReader.loadInstance(getattr(feature, name), str(folder), session)
    finally:
        folder.remove()


def _imputer_model(spark: SparkSession, imputer: Any, surrogates: dict[str, float]) -> Any:
    """The means of one row of the surrogates. A loaded model may go on reading its files."""
    row = [functions.lit(value).alias(name) for name, value in surrogates.items()]
    defaults = {imputer.strategy: "mean", imputer.missingValue: math.nan}
    averaging = imputer.copy({p: value for p, value in defaults.items() if imputer.isSet(p)})
    return averaging._fit(spark.range(0, 1, 1, 1).select(*row))
