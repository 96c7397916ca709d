"""A column's type in Spark, its nulls and its vectors' storage decide what a stage makes of it."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pyspark.ml import PipelineModel
from pyspark.ml import feature as f
from pyspark.ml.linalg import Vectors
from scipy.sparse import csr_array

import flintml
from flintml.errors import InvalidDataError, InvalidParamError
from tests.serving.comparing import plain

NAN = float("nan")
DAYS = ["2024-01-01", "2024-01-02", "2024-01-03"]


def stage(path, name, data, types=None, **params):
    """A stage from x to y, written as Spark writes it."""
    metadata = {
        "class": f"org.apache.spark.ml.feature.{name}",
        "uid": name,
        "sparkVersion": "3.5.0",
        "paramMap": {"inputCol": "x", "outputCol": "y", "handleInvalid": "keep", **params},
        "defaultParamMap": {"strategy": "mean", "missingValue": "NaN", "dropLast": False},
    }
    for child in ("metadata", "data"):
        (path / child).mkdir(exist_ok=True)
    (path / "metadata/part-00000").write_text(json.dumps(metadata))
    pq.write_table(pa.Table.from_pylist([data]), path / "data/part-00000.parquet")
    local = flintml.load_local(path, types and {"x": types})
    return lambda column: local.transform({"x": column})["y"]


def indexer(path, labels, types=None):
    return stage(path, "StringIndexerModel", {"labelsArray": [labels]}, types)


def same_forms(values):
    series = pd.Series(values)
    return values, series, series.convert_dtypes(), series.tolist(), series.to_numpy()


@pytest.mark.parametrize("types", [None, "string"])
def test_dates_find_their_text_beside_a_missing_one(tmp_path, types):
    index, dates = indexer(tmp_path, DAYS, types), pd.to_datetime([*DAYS, None, "2024-01-04"])
    for form in (*same_forms(list(dates)), dates.date, dates.to_numpy("datetime64[D]")):
        assert index(form).tolist() == [0, 1, 2, 3, 3]


@pytest.mark.parametrize(
    ("labels", "value"),
    [
        (["007", "12"], 7),
        (["3", "3.0"], 3),
        (["1.5", "1.50"], 1.5),
        (["01/02/2024"], datetime.date(2024, 1, 2)),
        (DAYS, pd.Timestamp(DAYS[0], tz="Asia/Tokyo")),
        (["1 day"], datetime.timedelta(1)),
        ([str(2**60), str(2**60 + 1)], float(2**60 + 1)),
    ],
)
def test_a_value_that_has_lost_its_spelling_is_refused(tmp_path, labels, value):
    index = indexer(tmp_path, labels)
    assert index(labels).tolist() == list(range(len(labels)))
    with pytest.raises(InvalidDataError, match=r"'x' holds .* as text"):
        index([value])


def test_a_float_finds_its_label_once_its_type_is_known(tmp_path):
    single = np.array([0.1, 0.5], np.float32)
    assert indexer(tmp_path, ["0.1", "0.5"])(single).tolist() == [0, 1]
    assert indexer(tmp_path, ["0.1", "0.5"], "float")(single.tolist()).tolist() == [0, 1]
    assert indexer(tmp_path, ["0.1", "0.5"], "double")(single.tolist()).tolist() == [2, 1]
    with pytest.raises(InvalidDataError, match=r"label '0.1' if.*types=\{'x': 'float'\}"):
        indexer(tmp_path, ["0.1", "0.5"])(single.tolist())


@pytest.mark.parametrize(
    ("types", "filled"), [("int", 1), ("double", 1.5), ("decimal(5,0)", 2), ("decimal(5,1)", 1.5)]
)
def test_the_fitted_type_rounds_a_mean(tmp_path, types, filled):
    forms = *same_forms([1, 2, None]), [Decimal(1), Decimal(2), None]
    for form in forms:
        assert stage(tmp_path, "ImputerModel", {"x": 1.5}, types)(form).tolist() == [1, 2, filled]
        with pytest.raises(InvalidDataError, match=r"'x' has no value in row 2.*types=df.dtypes"):
            stage(tmp_path, "ImputerModel", {"x": 1.5})(form)


def test_an_imputer_needs_no_type_where_all_agree(tmp_path):
    assert stage(tmp_path, "ImputerModel", {"x": 1.5})([1, 2]).tolist() == [1, 2]
    assert stage(tmp_path, "ImputerModel", {"x": 1.5})([0.1, None]).tolist() == [0.1, 1.5]
    assert stage(tmp_path, "ImputerModel", {"x": 2.0})([None]).tolist() == [2]
    assert stage(tmp_path, "ImputerModel", {"x": 1.5}, strategy="median")([None]).tolist() == [1.5]


def test_an_imputer_keeps_a_value_that_the_fitted_type_cannot_hold(tmp_path):
    impute = stage(tmp_path, "ImputerModel", {"x": 1.5}, "tinyint")
    assert impute([2.5, 300, None]).tolist() == [2.5, 300, 1]


def test_nan_among_integers_is_a_null(tmp_path):
    column, splits = np.array([0, NAN]), [-1.0, 1.0, 2.0]
    assert_array_equal(stage(tmp_path, "Bucketizer", {}, "int", splits=splits)(column), [0, NAN])
    assert_array_equal(stage(tmp_path, "Bucketizer", {}, "double", splits=splits)(column), [0, 2])
    with pytest.raises(InvalidDataError, match=r"'x' holds NaN in row 1.*types=df.dtypes"):
        stage(tmp_path, "Bucketizer", {}, splits=splits)(column)


@pytest.mark.parametrize("size", [2, 99], ids=["dense", "sparse"])
def test_a_null_has_no_one_hot_vector(tmp_path, size):
    encode = stage(tmp_path, "OneHotEncoderModel", {"categorySizes": [size]}, "double")
    expected = [np.eye(size + 1)[1], np.full(size + 1, NAN), np.eye(size + 1)[size]]
    assert_array_equal(plain(encode([1, None, NAN])), expected)


@pytest.mark.parametrize("types", [{"x": "int64"}, {"x": float}, ["x"], "int"])
def test_what_is_no_spark_type_is_refused(tmp_path, types):
    with pytest.raises(InvalidParamError, match=r"types is not valid.*df.dtypes"):
        flintml.load_local(tmp_path, types)


def assert_as_in_spark(model, df, path, *forms):
    """Together, and each row alone."""
    model.write().overwrite().save(str(path))
    local, rows = flintml.load_local(path, df.dtypes), df.collect()
    scored = model.transform(df.selectExpr("*", "monotonically_increasing_id() as place"))
    expected = {row.place: row for row in scored.collect()}
    batches = [(form, range(len(rows))) for form in (rows, *forms)]
    for form, places in batches + [([row], [n]) for n, row in enumerate(rows)]:
        found = local.transform(form)
        assert list(found) == [name for name in scored.columns if name != "place"]
        for name in set(found) - set(df.columns):
            theirs = [expected[place][name] for place in places if place in expected]
            for ours, cell in zip(plain(found[name]), theirs, strict=True):
                assert_array_equal(ours, NAN if cell is None else plain([cell])[0], name)


@pytest.mark.in_ci("keep")
@pytest.mark.parametrize("policy", ["keep", "skip"])
def test_null_and_nan_are_told_apart(spark, tmp_path, policy):
    values = [0.0, 1.0, None, NAN, -0.0, 2.0]
    df = spark.createDataFrame([(value,) for value in values], "x double").coalesce(1)
    x, policy = {"inputCol": "x"}, {"handleInvalid": policy}
    stages = [
        f.Imputer(missingValue=1, outputCol="filled", **x).fit(df),
        f.OneHotEncoder(outputCol="hot", handleInvalid="keep", **x).fit(df.limit(2)),
        f.VectorAssembler(inputCols=["hot"], outputCol="v", **policy),
        f.StringIndexerModel.from_labels(["0.0", "NaN", "-0.0"], "x", "index", **policy),
        f.Bucketizer(splits=[-1, 0.5, 2], outputCol="bucket", **x, **policy),
    ]
    arrow = pa.table({"x": values}).to_pandas(types_mapper=pd.ArrowDtype).to_dict("series")
    masked = {"x": np.ma.array(np.array(values, float), mask=[v is None for v in values])}
    assert_as_in_spark(PipelineModel(stages), df, tmp_path, arrow, masked)


@pytest.mark.in_ci("keep")
@pytest.mark.parametrize("policy", ["keep", "skip"])
def test_an_unseen_zero_passes_only_where_sparks_vector_is_sparse(spark, tmp_path, policy):
    def frame(*vectors):
        return spark.createDataFrame([(vector,) for vector in vectors], ["v"]).coalesce(1)

    fitted = f.VectorIndexer(inputCol="v", outputCol="i", handleInvalid=policy).fit(
        frame(Vectors.dense(1, 0, 0, 0, 0), Vectors.dense(2, 1, 1, 1, 1))
    )
    assemble = f.VectorAssembler(inputCols=["v"], outputCol="assembled")
    scale = f.ElementwiseProduct(scalingVec=[1.0] * 5, inputCol="assembled", outputCol="scaled")
    later = fitted.copy({fitted.inputCol: "scaled", fitted.outputCol: "j"})
    dense = [Vectors.dense(row) for row in ([0, 1, 0, 0, 0], [0, 1, 1, 1, 1], [2, 0, 0, 0, 0])]
    sparse = [Vectors.sparse(5, [1, 2, 3, 4], [1] * 4), Vectors.sparse(5, [0], [0])]
    df = frame(*dense, *sparse, Vectors.sparse(5, [1], [1]))
    assert_as_in_spark(PipelineModel([assemble, scale, later, fitted]), df, tmp_path)
    found = flintml.load_local(tmp_path).transform(csr_array(dense[0].toArray()[None]))
    assert plain(found["i"]).tolist() == [[0, 1, 0, 0, 0]]


def test_sizes_and_names_are_as_in_spark(spark, tmp_path):
    rows = [(Vectors.dense(1, 2), 5.0), (Vectors.dense(1, 2, 3), 6.0), (None, 7.0)]
    df = spark.createDataFrame(rows, ["v", "Age"]).coalesce(1)
    stages = [
        f.VectorSizeHint(inputCol="v", size=2, handleInvalid="skip"),
        f.Binarizer(inputCol="Age", outputCol="age", threshold=1.0),
        f.VectorAssembler(inputCols=["Age", "v"], outputCol="all"),
    ]
    assert_as_in_spark(PipelineModel(stages), df, tmp_path, df.toPandas())


def test_an_imputer_may_fill_a_column_in_place(tmp_path):
    stage(tmp_path, "ImputerModel", {"x": 2.0}, outputCol="x")
    rows = pd.DataFrame({"x": [1, NAN], "other": 0})
    found = flintml.load_local(tmp_path).transform(rows)
    assert found.to_dict("list") == {"x": [1, 2], "other": [0, 0]}
    assert rows["x"].isna().any()


def test_a_lone_column_may_come_as_a_table(tmp_path):
    stage(tmp_path, "ImputerModel", {"x": 2.0})
    for form in ([[1], [None]], [(1,), (pd.NA,)], np.array([[1], [NAN]])):
        assert flintml.load_local(tmp_path).transform(form)["y"].tolist() == [1, 2]
    with pytest.raises(InvalidDataError, match="spell column 'x' in two ways"):
        flintml.load_local(tmp_path).transform([{"x": 1}, {"X": 3}])
