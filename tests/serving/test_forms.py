"""Seeded rows get Spark's result in every form, alone and in any batch."""

from decimal import Decimal

import numpy as np
import pytest
from pyspark.ml import feature as f
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql.types import StructType

import flintml
from flintml.errors import InvalidDataError
from tests.serving.comparing import plain
from tests.serving.forms import forms_of, take

COUNT = 15
NUMBERS = ["tiny", "whole", "long", "single", "double", "round", "price"]
TEXTS = ["city", "day", "moment", "digits"]
SCHEMA = (
    "tiny tinyint, whole int, long bigint, single float, double double, round double, "
    "price decimal(7,2), city string, day string, moment string, digits string, flag boolean"
)


def draw(spark, rng, count, unseen):
    """Each column has few values, and nulls. The last value of each is left out of the fit."""
    days = np.datetime64("2024-02-27") + rng.permutation(9)[:4]
    pools = [
        [0, 1, 3, 4],
        rng.choice(np.arange(-9, 9), 4, replace=False).tolist(),
        (rng.permutation(9)[:4] + 2**40).tolist(),
        [0.1, *(rng.normal(size=3) * 10.0 ** rng.integers(-6, 9, 3)).tolist()],
        [2e23 if rng.random() < 0.5 else 1e-5, *rng.normal(size=3).tolist()],
        (rng.permutation(9)[:4] * 1.0).tolist(),
        [Decimal(int(cents)).scaleb(-2) for cents in [150, 200, *rng.integers(201, 9999, 2)]],
        ["Oslo", "NaN", "", "None"],
        list(map(str, days)),
        [f"{days[0]} {time}" for time in ("00:00:00", "07:30:00", "23:59:59", "12:00:00")],
        ["10", "-3", "0", "7"],
        [True, False, True, False],
        [Vectors.dense(1, 0, 0), Vectors.sparse(3, [1], [2]), Vectors.dense(3, 1, 4), None],
    ]
    picks = [rng.permutation(np.arange(count) % (4 + unseen)) for _ in pools]
    cells = [[None, *pool] for pool in pools[:-1]] + [[pools[-1][0], *pools[-1]]]
    columns = [[each[n] for n in pick] for each, pick in zip(cells, picks, strict=True)]
    schema = StructType(spark.createDataFrame([], SCHEMA).schema.fields).add("v", VectorUDT())
    df = spark.createDataFrame(list(zip(*columns, strict=True)), schema).coalesce(1)
    return df.withMetadata("v", {"ml_attr": {"num_attrs": 3}})


def stages(rng):
    def each(names, suffix):
        return {"inputCols": names, "outputCols": [f"{name}_{suffix}" for name in names]}

    keep, either = {"handleInvalid": "keep"}, str(rng.choice(["keep", "skip"]))
    splits = [-np.inf, float(rng.integers(-3, 3)), np.inf]
    assembled = ["whole_bucket", "tiny_usual_hot", "single", "price", "flag", "v", "single_mean"]
    return [
        f.Imputer(**each(NUMBERS, "mean")),
        f.StringIndexer(**each([*TEXTS, *NUMBERS, "whole_mean", "single_mean"], "i"), **keep),
        f.Imputer(**each(["tiny"], "usual"), missingValue=1, strategy="median"),
        f.Bucketizer(inputCol="whole", outputCol="whole_bucket", splits=splits, **keep),
        f.Binarizer(inputCol="double", outputCol="high", threshold=0.1),
        f.OneHotEncoder(**each(["tiny_usual"], "hot"), **keep),
        f.VectorAssembler(
            inputCols=assembled,
            outputCol="all",
            handleInvalid=either,
        ),
    ]


def sparks_result(spark, path, rng):
    """Saves a model. Gives new rows in all forms, and Spark's outputs by each kept row's place."""
    model = flintml.Pipeline(stages=stages(rng)).fit(draw(spark, rng, 23, unseen=False))
    model.save(str(path))
    df = draw(spark, rng, COUNT, unseen=True).select(flintml.load_local(path).input_columns)
    scored = model.transform(df.selectExpr("*", "monotonically_increasing_id() as place"))
    expected = {row.place: row.asDict() for row in scored.drop(*df.columns).collect()}
    assert expected
    return forms_of(df, dates=["day", "moment"], digits=["digits"]), expected


def assert_same(found, places, expected, form):
    rows = [expected[place] for place in places if place in expected]
    for name in next(iter(expected.values())).keys() - {"place"}:
        ours, theirs = plain(found[name]), plain([row[name] for row in rows])
        same = np.array_equal(ours.astype(float).ravel(), theirs.astype(float).ravel(), True)
        assert same, f"{name} of rows {places} as {form} is {ours}, and in Spark {theirs}"


def check_forms(path, forms, expected, rng):
    typed = flintml.load_local(path)
    (path / "flintml.json").unlink()
    # Nothing tells a batch of null vectors from one of null numbers.
    untyped, refusals = flintml.load_local(path, {"v": "vector(3)"}), []
    for name, form in forms.items():
        order = rng.permutation(COUNT).tolist()
        for places in (order, order[:4], order[4:5], order[5:6]):
            assert_same(typed.transform(rows := take(form, places)), places, expected, name)
            try:  # Without the types it may refuse, but never give another result.
                assert_same(untyped.transform(rows), places, expected, f"{name}, untyped")
            except InvalidDataError as error:
                refusals.append(str(error))
    assert 0 < len(refusals) < 4 * len(forms)
    assert all("types=df.dtypes" in text for text in refusals)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:pandas")
@pytest.mark.classic  # Under Connect the types are in the metadata, not in a file of their own.
@pytest.mark.in_ci("0")
@pytest.mark.parametrize("seed", range(6))
def test_every_form_gets_sparks_result_alone_and_in_batches(spark, tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "model"
    check_forms(path, *sparks_result(spark, path, rng), rng)
