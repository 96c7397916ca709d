"""A ``PipelineModel`` gives the stock pipeline's rows, schema, errors and files, in less time."""

import json
import math

import pyarrow.parquet as pq
import pytest
from pyspark import ml
from pyspark.ml import feature
from pyspark.ml.linalg import Vectors

from flintml import PipelineModel
from flintml.spark.stock_errors import spark_errors

pytestmark = pytest.mark.classic

TEXTS = [
    "The cat  the CAT\tsat\n",
    " leading ÉTÉ été\u00a0été ΟΔΟΣ",
    "",
    " \r\x0b\x0c ",
    "İ \U0001f600 \U0001f600 the\x1cthe a a a a a a a a a a a a",
]


@pytest.fixture(scope="module")
def tidy(spark):
    rows = [
        (0.0, 1, True, "a", Vectors.dense(0, 2), TEXTS[0]),
        (-0.0, 0, False, "b", Vectors.sparse(2, {}), TEXTS[1]),
        (2.5, 2, True, "a", Vectors.sparse(2, {0: 0.0, 1: -1.0}), TEXTS[2]),
        (1e9, 0, True, "c", Vectors.dense(7, 0.1), TEXTS[3]),
        (-3.0, 1, False, "a", Vectors.dense(0, 0), TEXTS[4]),
    ]
    frame = spark.createDataFrame(rows, ["x", "level", "flag", "kind", "vector", "text"])
    frame = frame.coalesce(1).withMetadata("vector", {"ml_attr": {"num_attrs": 2}}).cache()
    yield frame
    frame.unpersist()


@pytest.fixture(scope="module")
def untidy(spark, tidy):
    rows = [
        (math.nan, 1, True, "a", Vectors.dense(0, 2), "new"),
        (None, None, None, None, None, "new"),
        (1.0, 3, True, "z", Vectors.dense(math.nan, 2), "new"),
        (1.0, -1, True, "a", Vectors.dense(1, 2), "new"),
    ]
    return tidy.union(spark.createDataFrame(rows, tidy.schema)).coalesce(1)


def table_stages(encoding="keep", assembling="keep", drop_last=True, **scaling):
    return [
        feature.OneHotEncoder(
            inputCol="level", outputCol="level_hot", handleInvalid=encoding, dropLast=drop_last
        ),
        feature.StringIndexer(inputCol="kind", outputCol="index", handleInvalid="keep"),
        feature.OneHotEncoder(inputCols=["index"], outputCols=["kind_hot"], dropLast=drop_last),
        feature.VectorAssembler(
            inputCols=["x", "level_hot", "vector", "flag", "kind_hot", "level"],
            outputCol="assembled",
            handleInvalid=assembling,
        ),
        feature.StandardScaler(inputCol="assembled", outputCol="features", **scaling),
    ]


def text_stages(**counting):
    return [
        feature.Tokenizer(inputCol="text", outputCol="words"),
        feature.CountVectorizer(inputCol="words", outputCol="counts", **counting),
        feature.IDF(inputCol="counts", outputCol="features", minDocFreq=2),
    ]


def fit(stages, df):
    return ml.Pipeline(stages=stages).fit(df).stages


def cells(df):
    """Vectors' text shows their storage, and a NaN equals itself in it."""
    rows = df.selectExpr(*(f"string(`{name}`)" for name in df.columns)).collect()
    return [cell for row in rows for cell in row]


def assert_same(ours, stock):
    for own, expected in zip(ours.schema, stock.schema, strict=True):
        assert own.jsonValue() == expected.jsonValue()
    assert cells(ours) == cells(stock)


def assert_as_stock(stages, df):
    ours = PipelineModel(stages).transform(df)
    assert_same(ours, ml.PipelineModel(stages).transform(df))
    return ours


def udfs_for(df, column):
    plan = df.select(column)._jdf.queryExecution().optimizedPlan().toString()
    return plan.count("UDF("), plan


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"assembling": "skip", "drop_last": False, "withMean": True},
        pytest.param({"withMean": True, "withStd": False}, marks=pytest.mark.slow),
        pytest.param({"withStd": False}, marks=pytest.mark.slow),
    ],
)
def test_a_table_is_scored_to_the_bit_by_one_udf(tidy, untidy, options):
    stages = fit(table_stages(**options), tidy)
    scored = assert_as_stock(stages, untidy)
    if not options:
        count, plan = udfs_for(scored, "features")
        assert count == 1 and plan.count(stages[-1].uid) == 1  # The other is the indexer's.


@pytest.mark.parametrize("counting", [{"minTF": 0.2}, {"minTF": 2, "binary": True, "vocabSize": 3}])
def test_so_is_text(tidy, untidy, counting):
    stages = fit(text_stages(**counting), tidy)
    assert udfs_for(assert_as_stock(stages, untidy), "features")[0] == 0


@pytest.mark.parametrize("vocabulary", [["b", "", "é"], ["b", "é", "b", "é"]])
def test_given_tokens_are_counted(spark, vocabulary):
    tokens = spark.sql("VALUES array('b', null, '', 'B', 'b', 'é'), array()").toDF("words")
    options = {"inputCol": "words", "outputCol": "counts", "minTF": 0.17}
    model = feature.CountVectorizerModel.from_vocabulary(vocabulary, **options)
    if len(set(vocabulary)) == len(vocabulary):
        assert_as_stock([model], tokens)
    else:  # MLlib's indices are then beyond its vectors' size.
        with pytest.raises(spark_errors(), match="out of bounds"):
            PipelineModel([model]).transform(tokens).collect()


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({"assembling": "error"}, "isnan(x)", "Encountered NaN while assembling a row"),
        ({"assembling": "error"}, "x IS NULL", "Encountered null while assembling a row"),
        ({"encoding": "error"}, "level = 3", "Unseen value: 3.0"),
        ({"encoding": "error"}, "level = -1", "Negative value: -1.0"),
    ],
)
@pytest.mark.in_ci("*Unseen*")
def test_a_bad_row_gives_the_stock_error(tidy, untidy, options, rows, message):
    stages, kinds = fit(table_stages(**options)[:-1], tidy), set()
    for kind in (PipelineModel, ml.PipelineModel):
        with pytest.raises(spark_errors(), match=message) as caught:
            kind(stages).transform(untidy.where(rows)).select("assembled").collect()
        kinds.add(caught.type)
    assert len(kinds) == 1


@pytest.mark.in_ci("string*")
@pytest.mark.parametrize("change", ["string(level) AS words", "1 AS counts", "array(1) AS words"])
def test_so_does_a_bad_schema(tidy, change):
    model = feature.CountVectorizerModel.from_vocabulary(["a"], "words", "counts")
    errors = set()
    for kind in (PipelineModel, ml.PipelineModel):
        with pytest.raises(spark_errors()) as caught:
            kind([model]).transform(tidy.selectExpr(change))
        errors.add((caught.type, str(caught.value)))
    assert len(errors) == 1


@pytest.mark.in_ci("sql")
@pytest.mark.parametrize(
    "between",
    [
        lambda: feature.SQLTransformer(statement="SELECT words, 'a' AS text FROM __THIS__"),
        lambda: feature.StringIndexer(inputCol="kind", outputCol="TEXT"),
    ],
    ids=["sql", "other-case"],
)
def test_a_stage_may_replace_a_column_that_an_earlier_one_read(tidy, between):
    first, *rest = text_stages()
    assert_as_stock(fit([first, between(), *rest[:1]], tidy), tidy)


@pytest.mark.slow
def test_it_needs_no_jar(tidy, without_jar):
    assert_as_stock(fit([*text_stages(), *table_stages()[:-1]], tidy), tidy)


def test_a_stream_is_scored(spark, tidy, tmp_path):
    stages = fit([*text_stages(), *table_stages()[:-1]], tidy)
    tidy.write.parquet(str(tmp_path / "rows"))
    stream = spark.readStream.schema(tidy.schema).parquet(str(tmp_path / "rows"))
    writer = PipelineModel(stages).transform(stream).writeStream.trigger(availableNow=True)
    writer = writer.option("checkpointLocation", str(tmp_path / "checkpoints"))
    assert writer.start(str(tmp_path / "scored")).awaitTermination(200)
    found = spark.read.parquet(str(tmp_path / "scored"))
    assert cells(found) == cells(ml.PipelineModel(stages).transform(tidy))


def files(root):
    """Each stage's metadata and table, by folder."""
    found = {}
    for file in root.glob("stages/*/*/part-*"):
        if file.suffix == ".parquet":
            content = pq.read_table(file).to_pylist()
        else:
            content = json.loads(file.read_text(encoding="utf-8")) | {"timestamp": 0}
        found[file.parent.relative_to(root)] = content
    return found


def test_feature_stages_are_saved_as_mllib_saves_them_without_a_job(spark, tidy, tmp_path):
    stages = [
        *table_stages(),
        *text_stages()[:2],
        feature.IDF(inputCol="counts", outputCol="größe"),
        feature.Bucketizer(splits=[-math.inf, 0, math.inf], inputCol="x", outputCol="bucket"),
        feature.MinMaxScaler(inputCol="vector", outputCol="ranged"),
        feature.MaxAbsScaler(inputCol="vector", outputCol="bounded"),
        feature.RobustScaler(inputCol="vector", outputCol="robust"),
    ]
    stages = fit(stages, tidy)
    spark.sparkContext.setJobGroup("saving", "")
    try:
        PipelineModel(stages).save(tmp_path / "alone")
    finally:
        spark.sparkContext.setLocalProperty("spark.jobGroup.id", None)
    assert spark.sparkContext.statusTracker().getJobIdsForGroup("saving") == []

    stages += fit([feature.Imputer(inputCols=["x", "level"], outputCols=["x2", "level2"])], tidy)
    PipelineModel(stages).save(tmp_path / "ours")
    ml.PipelineModel(stages).save(str(tmp_path / "stock"))
    assert files(tmp_path / "ours") == files(tmp_path / "stock") != {}
    loaded = PipelineModel.load(tmp_path / "ours")
    assert_same(loaded.transform(tidy), ml.PipelineModel(stages).transform(tidy))
