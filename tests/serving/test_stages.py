"""Stock feature stages, as Spark fits and saves them, give the same columns without Spark."""

import datetime
import json
import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as f
from pyspark.ml.linalg import Vectors

import flintml
from flintml.classification import DecisionTreeClassifier
from flintml.errors import InvalidDataError, ModelFileError
from tests.serving.comparing import assert_same_columns, plain
from tests.serving.tables import SCHEMA, in_spark, table

INF = float("inf")


def with_faults():
    rows = table(12).astype({"n": "Int32", "code": "Int64"})
    rows.loc[1, "city"], rows.loc[2, "city"], rows.loc[3, "code"] = "Lima", None, 7
    rows.loc[4, "x"], rows.loc[5, "n"], rows.loc[6, "level"] = np.nan, pd.NA, 1.0
    rows.loc[7, "x"], rows.loc[8, "code"] = -0.0, pd.NA
    return rows.set_axis(list("abcdefghijkl"))


def compare(spark, model, path, rows, schema=SCHEMA):
    model.write().overwrite().save(str(path))
    found = flintml.load_local(path).transform(rows)
    assert_same_columns(found, model.transform(in_spark(spark, rows, schema)), list(rows))
    return found


def set_policy(path, policy):
    """Cheaper than saving again."""
    for file in path.glob("stages/*/metadata/part-*"):
        metadata = json.loads(file.read_text())
        if "handleInvalid" in metadata["paramMap"] and "OneHot" not in metadata["class"]:
            metadata["paramMap"]["handleInvalid"] = policy
            file.write_text(json.dumps(metadata))


@pytest.fixture(scope="module")
def usual(spark, tmp_path_factory):
    keep, splits = {"handleInvalid": "keep"}, [-INF, -0.5, 0, 1, INF]
    stages = [
        f.StringIndexerModel.from_labels(["no", "yes"], "answer", "label"),
        f.StringIndexer(inputCols=["city", "code"], outputCols=["city_i", "code_i"], **keep),
        f.OneHotEncoder(inputCols=["city_i", "code_i"], outputCols=["city_v", "code_v"]),
        f.Imputer(inputCols=["x", "n"], outputCols=["x_f", "n_f"]),
        f.Bucketizer(splits=splits, inputCol="x", outputCol="bucket", **keep),
        f.VectorAssembler(inputCols=["x_f", "n_f", "flag", "level", "city_v"], outputCol="v"),
        f.VectorIndexer(maxCategories=4, inputCol="v", outputCol="indexed", **keep),
        f.VectorAssembler(inputCols=["indexed", "code_v", "bucket"], outputCol="wide"),
        f.StandardScaler(inputCol="wide", outputCol="scaled"),
        f.MinMaxScaler(min=-1, max=3, inputCol="wide", outputCol="ranged"),
        DecisionTreeClassifier(featuresCol="wide", maxBins=8, maxDepth=4, leafCol="leaf"),
        f.IndexToString(inputCol="prediction", outputCol="said", labels=["no", "yes"]),
        f.IndexToString(inputCol="city_i", outputCol="city_again"),
    ]
    model = Pipeline(stages=stages).fit(in_spark(spark, table()))
    model.save(str(path := tmp_path_factory.mktemp("usual") / "model"))
    return model, path


def test_the_usual_stages_keep_what_spark_keeps(spark, usual):
    model, path = usual
    rows = pd.concat([table().astype({"n": "Int32", "code": "Int64"}), with_faults()])
    before = rows.copy()
    found = flintml.load_local(path, {"n": "int"}).transform(rows)
    assert_same_columns(found, model.transform(in_spark(spark, rows)), list(rows))
    pd.testing.assert_frame_equal(rows, before)
    pd.testing.assert_frame_equal(found[list(rows)], before)
    assert set(found["said"]) == {"no", "yes"}


def test_skipped_rows_leave_transform_and_are_nan_in_predict(spark, usual, tmp_path):
    model, path = usual[0].copy(), shutil.copytree(usual[1], tmp_path / "model")
    set_policy(path, "skip")
    for stage in model.stages:
        if stage.hasParam("handleInvalid") and stage.getHandleInvalid() == "keep":
            stage._set(handleInvalid="skip")
    local, rows = flintml.load_local(path, {"n": "int"}), with_faults()
    found = local.transform(rows)
    df = in_spark(spark, rows)
    indexed, fitted = (PipelineModel(m.stages[:2]).transform(df) for m in (model, usual[0]))
    for name in ("city_i", "code_i"):  # The encoder insists on the categories of its fit.
        indexed = indexed.withMetadata(name, fitted.schema[name].metadata)
    assert_same_columns(found, PipelineModel(model.stages[2:]).transform(indexed), list(rows))
    assert "".join(found.index) == "afhjkl"
    predicted = pd.Series(local.predict(rows), rows.index)
    pd.testing.assert_series_equal(predicted.dropna(), found["prediction"], check_names=False)
    assert_array_equal(local.predict_proba(rows)[predicted.notna()], plain(found["probability"]))
    assert np.isnan(local.predict(rows[1:3])).all() and local.transform(rows[1:3]).empty


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (1, "'city' holds the unseen label 'Lima' in row 1"),
        (2, "'city' has no value in row 1"),
        (3, "'code' holds the unseen label 7 in row 1"),
        (4, "'x' has no value in row 1"),
        (6, "'v' holds an unseen category, such as 1 at 3, in row 1"),
    ],
)
def test_an_invalid_row_is_named(usual, tmp_path, row, message):
    set_policy(path := shutil.copytree(usual[1], tmp_path / "model"), "error")
    with pytest.raises(InvalidDataError, match=f"{message}.*handleInvalid"):
        flintml.load_local(path).predict(with_faults().iloc[[0, row]])


def test_every_form_of_rows_predicts_the_same_and_needs_no_label(usual):
    local, rows = flintml.load_local(usual[1]), table()
    assert local.input_columns == ["city", "code", "x", "n", "flag", "level"]
    expected, needed = plain(local.transform(rows)["probability"]), rows[local.input_columns]
    forms = [
        needed,
        needed.iloc[:, ::-1],
        needed.convert_dtypes(),
        needed.convert_dtypes(dtype_backend="pyarrow"),
        needed.astype({"city": "category", "code": "category", "level": "category"}),
        needed.to_dict("list"),
        needed.to_dict("series"),
        needed.to_dict("records"),
        needed.to_numpy(),
        needed.to_numpy().tolist(),
    ]
    for form in forms:
        assert_array_equal(local.predict_proba(form), expected)
        assert_array_equal(plain(local.transform(form)["probability"]), expected)
    assert_array_equal(local.predict_proba(rows.assign(answer="maybe")), expected)
    for nothing in (needed[:0], []):
        assert local.predict_proba(nothing).shape == (0, 2)
        assert len(local.transform(nothing)["said"]) == 0


def test_values_that_are_not_text_find_their_labels(spark, tmp_path):
    day, moment = datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 7, 30)
    rows = pd.DataFrame(
        {
            "d": [1e-5, 2.0, 1e21, np.nan],
            "f": np.array([0.1, 3, 1e10, -INF], "float32"),
            "i": [3, -1, 3, 10**7],
            "b": [True, False, True, True],
            "m": list(map(Decimal, ["1.50", "2.00", "1.50", "0.01"])),
            "day": [day, day, day.replace(day=1), day],
            "at": pd.Series(
                [moment, moment, moment.replace(hour=0, minute=0), moment], dtype=object
            ),
        }
    )
    schema = "d double, f float, i long, b boolean, m decimal(5,2), day date, at timestamp"
    df = in_spark(spark, rows, schema)
    texts = df.select([df[name].cast("string") for name in rows]).collect()
    labels = [sorted(set(column)) for column in zip(*texts, strict=True)]
    outputs = [name + "_i" for name in rows]
    f.StringIndexerModel.from_arrays_of_labels(labels, list(rows), outputs).save(
        str(tmp_path / "m")
    )
    expected = [list(map(list.index, labels, row)) for row in texts]
    other_types = {"i": float, "day": "datetime64[ns]", "at": "datetime64[ns]"}
    for form in (rows, rows.astype(other_types)):
        found = flintml.load_local(tmp_path / "m").transform(form)
        assert found[outputs].to_numpy().tolist() == expected


def test_the_stages_that_have_no_data(spark, tmp_path):
    stages = [
        f.VectorAssembler(inputCols=["x", "n", "level"], outputCol="v", handleInvalid="keep"),
        f.Normalizer(inputCol="v", outputCol="unit"),
        f.Binarizer(inputCols=["x", "v"], outputCols=["high", "highs"], thresholds=[-0.1, 2]),
        f.ElementwiseProduct(scalingVec=Vectors.dense(2, 0, -1), inputCol="v", outputCol="times"),
        f.VectorSlicer(indices=[2, 0], inputCol="v", outputCol="sliced"),
        f.VectorAssembler(inputCols=["n", "x"], outputCol="whole", handleInvalid="skip"),
    ]
    model = PipelineModel(stages)
    assert len(compare(spark, model, tmp_path, with_faults())) == 10


@pytest.mark.slow
@pytest.mark.parametrize("source", ["city_v", "code_v"], ids=["dense", "sparse"])
def test_the_other_stages_and_settings(spark, tmp_path, source):
    v = {"inputCol": "v"}
    stages = [
        f.StringIndexer(inputCols=["city", "code", "answer"], outputCols=["a", "b", "label"]),
        f.OneHotEncoder(inputCols=["a", "b"], outputCols=["city_v", "code_v"], dropLast=False),
        f.OneHotEncoder(inputCol="level", outputCol="h1", handleInvalid="keep"),
        f.OneHotEncoder(inputCol="level", outputCol="h2", handleInvalid="keep", dropLast=False),
        f.Imputer(inputCol="level", outputCol="usual", missingValue=2, strategy="median"),
        f.QuantileDiscretizer(inputCols=["x", "n"], outputCols=["q1", "q2"], numBuckets=3),
        f.VectorAssembler(inputCols=["x", "n", source, "level"], outputCol="v"),
        f.VectorAssembler(inputCols=[source, "flag"], outputCol="bits"),
        f.VectorSizeHint(inputCol="h1", size=7),
        f.VectorIndexer(maxCategories=4, outputCol="indexed", handleInvalid="keep", **v),
        f.StandardScaler(withMean=True, outputCol="s1", **v),
        f.StandardScaler(withMean=True, withStd=False, outputCol="s2", **v),
        f.RobustScaler(outputCol="r1", **v),
        f.RobustScaler(withCentering=True, outputCol="r2", **v),
        f.MaxAbsScaler(outputCol="peak", **v),
        f.IDF(outputCol="idf", **v),
        f.Binarizer(threshold=0.5, outputCol="high", **v),
        *(f.Normalizer(p=p, outputCol=f"norm{n}", **v) for n, p in enumerate([1, 2, 3.5, INF])),
        f.VarianceThresholdSelector(featuresCol="v", outputCol="varied", varianceThreshold=0.5),
        f.ChiSqSelector(featuresCol="bits", outputCol="chi", numTopFeatures=3),
        f.UnivariateFeatureSelector(featuresCol="v", outputCol="best")
        .setFeatureType("continuous")
        .setLabelType("categorical")
        .setSelectionThreshold(2),
    ]
    model = Pipeline(stages=stages).fit(in_spark(spark, rows := table()))
    rows.loc[1, "level"], rows.loc[2, "level"], rows.loc[3, "x"] = -1, 50, 1e6
    compare(spark, model, tmp_path, rows)


def test_a_stage_that_cannot_be_scored_is_named(spark, tmp_path):
    refused = {
        r"stages/0_DCT.*org.apache.spark.ml.feature.DCT.*cannot score": f.DCT(),
        r"the pattern \(a\)\\1, which has no translation": f.RegexTokenizer(
            pattern=r"(a)\1", inputCol="t"
        ),
        "VectorSlicer that picks by names": f.VectorSlicer(names=["a"], inputCol="v"),
    }
    for message, stage in refused.items():
        PipelineModel([stage]).write().overwrite().save(str(tmp_path))
        with pytest.raises(ModelFileError, match=message):
            flintml.load_local(tmp_path)
