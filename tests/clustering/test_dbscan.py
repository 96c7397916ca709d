"""What is particular to DBSCAN on Spark: its params, its ids and the frame that it returns."""

import re

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions
from pyspark.sql.types import IntegerType, StructType

from flintml.clustering.dbscan import DBSCAN
from flintml.errors import InvalidDataError, InvalidParamError
from tests.solvers.dbscan.fitting import blobs, fit
from tests.support.frames import from_partitions

X = blobs(300)
SCHEMA = (
    StructType()
    .add("row", "integer", False)
    .add("a.name", "string", metadata={"kept": True})
    .add("label", "string")
    .add("features", VectorUDT())
)


@pytest.fixture(scope="module")
def rows(spark):
    rows = [(i, f"né {i}", "x", Vectors.dense(row)) for i, row in enumerate(X)]
    frame = from_partitions(spark, [rows[:20], [], rows[20:]], SCHEMA).cache()
    yield frame
    frame.unpersist()


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"eps": 0.8, "min_samples": 4}, (0.8, 4)),
        ({"eps": 0.8, "idCol": "ROW", "algorithm": "brute", "num_workers": 2}, (0.8, 5)),
        ({"eps": 1e-3, "idCol": "a.name", "metric": "cosine", "num_workers": 2}, (1e-3, 5)),
    ],
    ids=["made-ids", "integers", "strings"],
)
def test_the_frame_comes_back_with_each_rows_label(spark, rows, params, expected):
    model = DBSCAN(**params).fit(rows.limit(0))
    assert model.fit_report is None
    labelled = model.transform(rows)
    assert sum(model.fit_report.rows_per_rank) == len(X)
    assert labelled.schema.fields[:-1] == SCHEMA.fields
    assert (labelled.columns[-1], labelled.schema[-1].dataType) == ("prediction", IntegerType())
    found = sorted(labelled.collect())
    np.testing.assert_array_equal([row.features for row in found], X)
    labels = fit(X, *expected, metric=model.getMetric())
    assert [row.prediction for row in found] == list(labels) and labels.max() > 3
    plan = labelled._jdf.queryExecution().executedPlan().toString()
    assert "Broadcast" not in plan
    assert set(re.findall(r"hashpartitioning\(.*, (\d+)\)", plan)) == {str(model.fit_report.ranks)}


def test_a_repeated_id_is_refused(rows):
    with pytest.raises(InvalidDataError, match="'label' holds 'x' in 300 rows"):
        DBSCAN(idCol="label", num_workers=2).fit(rows).transform(rows)


def test_an_id_that_changes_is_an_error_and_never_noise(spark, tmp_path):
    (file := tmp_path / "rows.csv").write_text("1,0\n2,0\n")
    frame = spark.read.csv(str(file), "id int, x double")
    labelled = DBSCAN(idCol="id", featuresCols=["x"], num_workers=1).fit(frame).transform(frame)
    file.write_text("1,0\n3,0\n")
    with pytest.raises(Exception, match="'id' holds a value that it did not hold"):
        labelled.collect()


def test_params_have_spark_rapids_mls_names_and_defaults(rows):
    estimator = DBSCAN()
    getters = "Eps", "MinSamples", "Metric", "MaxMbytesPerBatch", "IdCol", "PredictionCol"
    defaults = [getattr(estimator, f"get{name}")() for name in getters]
    assert defaults == [0.5, 5, "euclidean", None, "unique_id", "prediction"]
    model = estimator.setMinSamples(2).setAlgorithm("rbc").setMaxMbytesPerBatch(9).fit(rows)
    copied = model.getMinSamples(), model.getAlgorithm(), model.getMaxMbytesPerBatch()
    assert copied == (2, "rbc", 9)


@pytest.mark.parametrize(
    "bad",
    [
        {"eps": 0},
        {"eps": float("nan")},
        {"min_samples": 0},
        {"metric": "precomputed"},
        {"algorithm": "ball_tree"},
        {"max_mbytes_per_batch": 0},
    ],
    ids=str,
)
def test_a_bad_param_is_refused_by_the_estimator_and_the_model(rows, bad):
    ((name, value),) = bad.items()
    with pytest.raises(InvalidParamError, match=f"{name} must"):
        DBSCAN(**bad).fit(rows)
    model = DBSCAN().fit(rows)
    with pytest.raises(InvalidParamError, match=f"{name} must"):
        model.transform(rows, {model.getParam(name): value})


def test_fit_checks_the_columns(rows):
    with pytest.raises(InvalidDataError, match="'unique_id' has the type double"):
        DBSCAN(idCol="unique_id").fit(rows.withColumn("unique_id", functions.lit(1.0)))
    with pytest.raises(InvalidDataError, match="Cannot find the id column 'typo'"):
        DBSCAN(idCol="typo").fit(rows)
    DBSCAN().fit(rows.withColumn("unique_id", functions.lit(1.0)))
    with pytest.raises(InvalidDataError, match="'label' already exists"):
        DBSCAN(predictionCol="label").fit(rows)
