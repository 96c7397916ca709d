"""The two search estimators on Spark: their frames, their ids, and what they keep."""

import sys

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import functions as F
from scipy.spatial.distance import cdist

from flintml.errors import FlintError, InvalidDataError, InvalidParamError
from flintml.knn import ApproximateNearestNeighbors, NearestNeighbors, NearestNeighborsModel
from flintml.knn import approximate as approximate_module
from flintml.spark.resources import devices

ROWS = 3000


def points(spark, first, end, partitions=3):
    features = "array(sin(id), cos(id * id), sin(id * 7.3d))"
    numbers = spark.range(first, end, 1, partitions)
    return numbers.selectExpr("id", "concat('né ', id) as name", f"{features} as features")


def coordinates(first, end):
    n = np.arange(first, end)
    return np.c_[np.sin(n), np.cos(n * n), np.sin(n * 7.3)]


DISTANCES = cdist(coordinates(-8, 0), coordinates(0, ROWS))
NEAREST = DISTANCES.argsort(axis=1)[:, :3]


@pytest.fixture(scope="module")
def items(spark):
    return points(spark, 0, ROWS)


@pytest.fixture(scope="module")
def queries(spark):
    return points(spark, -8, 0, partitions=1)


@pytest.fixture(scope="module")
def indexed(items):
    return ApproximateNearestNeighbors(k=3, idCol="id", num_workers=2).fit(items)


def nearest(model, queries):
    return [row.indices for row in model.kneighbors(queries)[2].collect()]


def test_kneighbors_gives_three_frames(items, queries):
    model = NearestNeighbors(k=3, idCol="id").fit(items)
    same_items, same_queries, found = model.kneighbors(queries)
    assert (same_items, same_queries) == (items, queries)
    assert found.dtypes == [
        ("query_id", "bigint"),
        ("indices", "array<bigint>"),
        ("distances", "array<double>"),
    ]
    ids, indices, distances = zip(*found.collect(), strict=True)
    assert ids == tuple(range(-8, 0))
    np.testing.assert_array_equal(indices, NEAREST)
    np.testing.assert_allclose(distances, np.sort(DISTANCES)[:, :3], rtol=1e-12)
    assert model.fit_report.ranks == 4 and min(model.fit_report.rows_per_rank) > ROWS / 5
    assert found.union(found).coalesce(1).count() == 16  # A barrier's output would refuse this.


def test_string_ids(items, queries, route):
    model = NearestNeighbors(k=3, idCol="name", num_workers=2).fit(items)
    found = {row.query_name: row.indices for row in model.kneighbors(queries)[2].collect()}
    assert found == {f"né {q - 8}": [f"né {i}" for i in row] for q, row in enumerate(NEAREST)}
    assert model.fit_report.route == route


def test_made_ids_stay_with_their_rows(items, queries):
    def fickle(df):
        """Its rows come in a new order each time that it is computed."""
        chance = F.expr("java_method('java.lang.Math', 'random')")
        return df.sortWithinPartitions(chance)

    model = NearestNeighbors(k=3, num_workers=2).fit(
        fickle(items).withColumn("unique_id", F.lit(0))
    )
    with_ids, asked, found = model.kneighbors(fickle(queries))
    assert with_ids.columns == ["unique_id_dedup", *items.columns, "unique_id"]
    item_of, query_of = (dict(f.select(f[0], "id").collect()) for f in (with_ids, asked))
    found = {query_of[q]: [item_of[i] for i in ids] for q, ids, _ in found.collect()}
    assert found == dict(enumerate(NEAREST.tolist(), start=-8))


def test_the_join_hides_made_ids(items, queries):
    odd = queries.withColumnRenamed("name", "a.`b")
    model = NearestNeighbors(k=3, num_workers=2).fit(items)
    joined = model.exactNearestNeighborsJoin(odd, distCol="how far")
    assert joined.columns == ["item_df", "query_df", "how far"]
    assert [field.dataType.names for field in joined.schema[:2]] == [items.columns, odd.columns]
    rows = sorted((query.id + 8, far, item.id) for item, query, far in joined.collect())
    assert [item for _, _, item in rows] == NEAREST.ravel().tolist()
    np.testing.assert_allclose([far for _, far, _ in rows], np.sort(DISTANCES)[:, :3].ravel())


def test_a_frame_joins_with_itself(spark):
    few = points(spark, 0, 5, partitions=1).withColumn("id", F.col("id").cast("int"))
    few = few.select("*", "name", F.col("id").alias("my.id"))  # with one name twice
    model = NearestNeighbors(n_neighbors=9, idCol="my.id", num_workers=1).fit(few)
    pairs = model.exactNearestNeighborsJoin(few).select("item_df.id", "query_df.id").collect()
    assert sorted(map(tuple, pairs)) == [(a, b) for a in range(5) for b in range(5)]


def test_a_join_refuses_files_that_have_changed(spark, tmp_path):
    (file := tmp_path / "rows.csv").write_text("1,0\n2,0\n")
    rows = spark.read.csv(str(file), "id int, x double")
    model = NearestNeighbors(idCol="id", inputCols=["x"], num_workers=1).fit(rows)
    joined = model.exactNearestNeighborsJoin(rows)
    file.write_text("1,0\n3,0\n")
    with pytest.raises(Exception, match="has lost a value that the search found"):
        joined.count()


def test_no_queries_give_no_rows(indexed, queries):
    assert indexed.approxSimilarityJoin(queries.limit(0)).count() == 0


@pytest.mark.parametrize(
    ("spoiled", "complaint"),
    [
        ({"id": "nullif(id, -3)"}, "In the queries: Id column 'id' holds a null"),
        ({"id": "id * 0"}, "'id' holds 0 in 8 queries"),
        ({"id": "id / 2"}, "'id' has the type double"),
        ({"features": "slice(features, 1, 2)"}, "rows of size [23] and of size [23]"),
    ],
)
def test_bad_queries(items, queries, spoiled, complaint):
    model = NearestNeighbors(idCol="id", num_workers=2).fit(items)
    with pytest.raises(InvalidDataError, match=complaint):
        model.kneighbors(queries.withColumns({name: F.expr(sql) for name, sql in spoiled.items()}))


def test_bad_params_are_refused_before_any_job(items, queries, indexed):
    for params in ({"k": 0}, {"algorithm": "lsh"}, {"metric": "l1"}, {"algoParams": {"M": 2}}):
        with pytest.raises(InvalidParamError, match=next(iter(params))):
            ApproximateNearestNeighbors(**params).fit(items)
    with pytest.raises(InvalidParamError, match="k must be at least 1"):
        indexed.copy().setK(0).kneighbors(queries)
    with pytest.raises(FlintError, match="Call kneighbors"):
        indexed.transform(queries)


def test_indexes_are_built_again_only_when_they_must_be(indexed, queries, monkeypatch):
    run, jobs = approximate_module.run_row_job, []

    def note_and_run(inputs, job, conf):
        jobs.append(job.solve.args[0].__name__)
        return run(inputs, job, conf)

    monkeypatch.setattr(approximate_module, "run_row_job", note_and_run)
    model = indexed.copy().setK(2).setAlgoParams({"nprobe": 1000}).setNumWorkers(1)
    assert nearest(model, queries) == NEAREST[:, :2].tolist()
    assert jobs == ["search_indexes"]
    model.setAlgorithm("cagra").setAlgoParams({"build_algo": "nn_descent", "itopk_size": 200})
    with pytest.warns(UserWarning, match="no effect: build_algo"):
        assert nearest(model, queries) == NEAREST[:, :2].tolist()
    assert jobs[1:] == ["build_indexes", "search_indexes"]


def test_indexes_that_were_lost_are_built_again(indexed, queries):
    before = nearest(indexed, queries)
    indexed._indexes.stored.release()
    assert nearest(indexed, queries) == before


def test_a_failed_job_keeps_no_rows(spark, items, queries):
    kept = set(spark.sparkContext._jsc.getPersistentRDDs())
    twice = queries.crossJoin(spark.range(2).toDF("copy"))
    with pytest.raises(InvalidDataError):
        NearestNeighbors(idCol="id", num_workers=2).fit(items).kneighbors(twice)
    assert set(spark.sparkContext._jsc.getPersistentRDDs()) <= kept


def test_a_model_keeps_its_ids_through_a_save_over_itself(spark, queries, tmp_path):
    path = str(tmp_path / "a [b]*")
    model = NearestNeighbors(k=3, num_workers=2).fit(points(spark, 0, 40))
    expected = nearest(model, queries)
    model.save(path)
    loaded = NearestNeighborsModel.load(path)
    loaded.write().overwrite().save(path)
    assert nearest(loaded, queries) == expected
    assert loaded.exactNearestNeighborsJoin(queries).schema[0].dataType.names == queries.columns


def test_a_loaded_pipeline_can_be_saved_over_itself(spark, queries, tmp_path):
    path = str(tmp_path / "pipeline")
    fitted = Pipeline(stages=[NearestNeighbors(k=2, idCol="id")]).fit(points(spark, 0, 9))
    fitted.save(path)
    PipelineModel.load(path).write().overwrite().save(path)
    assert nearest(PipelineModel.load(path).stages[0], queries) == nearest(
        fitted.stages[0], queries
    )


def test_items_that_cannot_be_written_leave_the_old_model_whole(spark, queries, tmp_path):
    path, few = str(tmp_path / "model"), points(spark, 0, 4, partitions=1)
    NearestNeighbors(k=2, idCol="id").fit(few).save(path)
    broken = few.withColumn("name", F.raise_error("the disk is full").cast("string"))
    with pytest.raises(Exception, match="the disk is full"):
        NearestNeighbors(k=3, idCol="id").fit(broken).write().overwrite().save(path)
    assert NearestNeighborsModel.load(path).getK() == 2


def test_the_driver_needs_no_library(items, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    params = {"nlist": np.int64(4), "lut_dtype": np.float16}
    estimator = ApproximateNearestNeighbors(algorithm="ivfpq", algoParams=params, num_workers=1)
    assert estimator.getAlgoParams() == {"nlist": 4, "lut_dtype": "float16"}
    with pytest.warns(UserWarning, match="no effect: lut_dtype"):
        assert estimator.fit(items).fit_report.rows_per_rank == [ROWS]


def test_gpus_without_cuvs_are_left_alone_unless_asked_for(items, queries, monkeypatch):
    monkeypatch.setattr(
        devices, "_choose", lambda *_: devices.DeviceChoice("cuda", "There is one.")
    )
    model = NearestNeighbors(k=3, idCol="id", num_workers=1).fit(items)
    assert nearest(model, queries) == NEAREST.tolist()
    assert model.fit_report.device == "cpu"
    assert 'pip install "cuvs-cu12' in model.fit_report.device_reason
    with pytest.raises(FlintError, match='pip install "cuvs-cu12'):
        model.setDevice("cuda").kneighbors(queries)
