"""Models transform streaming DataFrames, and what needs all the rows refuses them."""

import pytest
from pyspark.ml import PipelineModel

from flintml.clustering import DBSCANModel, KMeans
from flintml.errors import InvalidDataError
from flintml.knn import ApproximateNearestNeighborsModel, NearestNeighborsModel
from flintml.umap import UMAPModel
from tests.serving.comparing import V1, saved_models
from tests.support.frames import SCHEMA, frame, sample


@pytest.fixture(scope="module")
def source(spark, tmp_path_factory):
    """Two files, which a stream reads one at a time."""
    path = str(tmp_path_factory.mktemp("stream") / "rows")
    x, _ = sample()
    frame(spark, x, range(len(x)), sizes=[40, 20]).write.parquet(path)
    return path


def stream_of(spark, source):
    return spark.readStream.schema(SCHEMA).option("maxFilesPerTrigger", 1).parquet(source)


def assert_streams_as_it_transforms(spark, source, model, checkpoints):
    scored = model.transform(stream_of(spark, source))
    writer = scored.writeStream.format("memory").queryName("scored").trigger(availableNow=True)
    query = writer.option("checkpointLocation", str(checkpoints)).start()
    try:
        assert query.awaitTermination(200)
        assert sorted(batch["numInputRows"] for batch in query.recentProgress) == [20, 40]
        found = spark.table("scored").collect()
    finally:
        query.stop()
        spark.catalog.dropTempView("scored")
    expected = model.transform(spark.read.parquet(source)).collect()
    assert {row.label: row for row in found} == {row.label: row for row in expected}


def test_every_model_scores_a_stream(spark, source, tmp_path):
    model = PipelineModel([*saved_models(), UMAPModel.load(str(V1 / "UMAP/model"))])
    assert_streams_as_it_transforms(spark, source, model, tmp_path)


@pytest.mark.slow
def test_so_they_do_without_the_jar(spark, source, tmp_path, without_jar):
    assert_streams_as_it_transforms(spark, source, PipelineModel([*saved_models()]), tmp_path)


def test_what_needs_all_the_rows_says_so(spark, source):
    exact = NearestNeighborsModel.load(str(V1 / "NearestNeighbors/model"))
    rough = ApproximateNearestNeighborsModel.load(str(V1 / "ApproximateNearestNeighbors/model"))
    calls = [
        KMeans().fit,
        DBSCANModel.load(str(V1 / "DBSCAN/model")).transform,
        *(exact.kneighbors, exact.exactNearestNeighborsJoin),
        *(rough.kneighbors, rough.approxSimilarityJoin),
        *(model.evaluate for model in saved_models() if hasattr(model, "evaluate")),
    ]
    for call in calls:
        with pytest.raises(InvalidDataError, match=r"streaming DataFrame.*foreachBatch"):
            call(stream_of(spark, source))
