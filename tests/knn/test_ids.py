"""Ids stay with their rows, whatever makes them. These run under Spark Connect too."""

import itertools
import shutil

import numpy as np
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import Window
from pyspark.sql import functions as F

from flintml.errors import InvalidParamError, ModelFileError
from flintml.estimator.ids import with_fixed_ids
from flintml.knn import ApproximateNearestNeighbors, NearestNeighbors, NearestNeighborsModel
from tests.knn.frames import assert_one_label_a_blob, write_blobs


def counter():
    numbers = itertools.count()
    counted = F.udf(lambda: next(numbers), "long")()  # Spark takes it to be deterministic.
    return F.spark_partition_id() * 10**6 + counted


MAKERS = {
    "increasing": F.monotonically_increasing_id,
    "row_number": lambda: F.row_number().over(Window.orderBy(F.lit(0))),
    "uuid": lambda: F.expr("java_method('java.util.UUID', 'randomUUID')"),
    "udf": counter,
}


@pytest.fixture(scope="module")
def stored(spark, tmp_path_factory):
    return write_blobs(spark, tmp_path_factory.mktemp("blobs") / "rows")


@pytest.fixture(params=MAKERS)
def generated(stored, request):
    return stored.repartition(4).withColumn("id", MAKERS[request.param]())


def assert_true_distances(pairs, count):
    items, queries, distances = zip(*pairs.collect(), strict=True)
    assert len(distances) == count
    gaps = np.subtract(*([row.features for row in side] for side in (items, queries)))
    np.testing.assert_allclose(distances, np.linalg.norm(gaps, axis=1), atol=1e-4)


@pytest.mark.in_ci("increasing")
def test_labels_land_on_their_rows(generated):
    assert_one_label_a_blob(generated)


@pytest.mark.in_ci("increasing")
def test_a_join_gives_true_distances(generated):
    model = NearestNeighbors(k=2, idCol="id", num_workers=2).fit(generated)
    assert_true_distances(model.exactNearestNeighborsJoin(generated.drop("row")), 1200)


@pytest.mark.in_ci("row_number")
def test_the_frames_of_kneighbors_agree(generated):
    model = ApproximateNearestNeighbors(k=1, idCol="id", num_workers=2).fit(generated)
    items, queries, found = model.kneighbors(generated.drop("row"))
    item_of, query_of = (dict(f.select("id", "name").collect()) for f in (items, queries))
    pairs = [(item_of[indices[0]], query_of[query]) for query, indices, _ in found.collect()]
    assert len(pairs) == 600 and all(item == query for item, query in pairs)


@pytest.mark.slow
def test_queries_that_bring_the_made_ids_column(stored):
    model = NearestNeighbors(k=1, num_workers=2).fit(stored)
    queries = stored.repartition(4).withColumn("unique_id", F.monotonically_increasing_id())
    assert_true_distances(model.exactNearestNeighborsJoin(queries), 600)


@pytest.mark.classic
def test_only_frames_that_could_change_are_copied(stored):
    def is_copied(df):
        return with_fixed_ids(df, "row") is not df

    assembled = VectorAssembler(inputCols=["row"], outputCol="vector").transform(stored)
    assert not is_copied(assembled.where("row > 3").repartition(3).alias("a"))
    assert not is_copied(stored.localCheckpoint())
    assert is_copied(assembled.withColumn("features", F.array(F.rand())))
    assert is_copied(stored.limit(9))
    assert is_copied(stored.withColumn("features", F.array(F.rand())))
    assert is_copied(stored.withColumn("features", F.array(F.unix_timestamp())))
    assert is_copied(stored.union(stored.withColumn("row", F.monotonically_increasing_id())))
    assert is_copied(stored.rdd.toDF(stored.schema))


def test_a_loaded_model_outlives_its_folder_and_misses_no_file(spark, stored, tmp_path):
    path = tmp_path / "model"
    NearestNeighbors(k=1, idCol="row", num_workers=1).fit(stored.repartition(2)).save(str(path))
    loaded = NearestNeighborsModel.load(str(path))
    next(path.glob("items/*.parquet")).unlink()
    (path / "items/_sizes.json").unlink(missing_ok=True)  # which Connect does not write
    with pytest.raises(ModelFileError, match="holds 300 rows, not 600"):
        NearestNeighborsModel.load(str(path))
    shutil.rmtree(path)
    found = loaded.kneighbors(stored)[2].collect()
    assert [row.indices for row in found] == [[row] for row in range(600)]


def test_a_damaged_item_is_refused(stored, tmp_path):
    path, few = tmp_path / "model", stored.where("row = 1").select("row", "features")
    NearestNeighbors(idCol="row").fit(few).save(str(path))
    for file in path.glob("items/.*.crc"):  # Object stores have none.
        file.unlink()
    value = np.float64(few.first().features[1]).tobytes()
    for file in path.glob("items/*.parquet"):
        file.write_bytes(file.read_bytes().replace(value, value[::-1]))
    with pytest.raises(ModelFileError, match="items cannot be read"):
        NearestNeighborsModel.load(str(path))


def test_mllibs_arguments_to_a_join_are_explained(stored):
    model = ApproximateNearestNeighbors(idCol="row", num_workers=1).fit(stored)
    for join in (model.approxSimilarityJoin, NearestNeighborsModel().exactNearestNeighborsJoin):
        for argument in (0.2, stored):
            with pytest.raises(InvalidParamError, match=r"distCol .* no threshold"):
                join(stored, argument)
    with pytest.raises(InvalidParamError, match=r"sort_knn_df_by_query_id .* setK"):
        model.kneighbors(stored, 10)
