"""Seeded pipelines and untidy tables, and what must be equal in two fits of one pipeline."""

import math
import random
from collections.abc import Mapping
from decimal import Decimal

import numpy as np
from pyspark.ml import feature
from pyspark.ml.linalg import Vector, Vectors, VectorUDT
from pyspark.sql.types import StructType

from flintml.classification import LogisticRegression, RandomForestClassifier
from flintml.clustering import KMeans
from flintml.feature import PCA
from flintml.regression import GBTRegressor, LinearRegression

# U+FF21 comes before U+1F600 in UTF-8, and after it in UTF-16.
CITIES = ["Oslo", "oslo", "Zürich", "東京", "\uff21", "\U0001f600", " ", "NaN"]
WORDS = ["The", "a", "café", "CAFÉ", "ΟΔΟΣ", "naïve", "日本", "\uff21", "\U0001f600", "it's", "x1"]
COLUMNS = {
    "real": "double",
    "single": "float",
    "whole": "integer",
    "price": "decimal(7,2)",
    "flag": "boolean",
    "city": "string",
    "code": "double",
    "level": "long",
    "text": "string",
    "answer": "string",
    "target": "double",
    "weight": "double",
}
MODEL_DATA = (
    "labelsArray categorySizes categoryMaps std mean originalMin originalMax maxAbs range median "
    "vocabulary idf docFreq numDocs pc explainedVariance coefficientMatrix "
    "featureImportances totalNumNodes"
)


def untidy_table(spark, rng, rows, unseen=False):
    """So few rows that MLlib's quantiles are exact. Some partitions are empty."""

    def maybe(value, *others):
        return rng.choice([None, *others]) if rng.random() < 0.06 else value

    def vector():
        values = [rng.gauss(5, 2), rng.choice([0, 0, 0, 1.5, -2]), rng.choice([0, 0, 3.0]), 7.0]
        stored = {index: value for index, value in enumerate(values) if value}
        return Vectors.dense(values) if rng.random() < 0.5 else Vectors.sparse(4, stored)

    cities = [*CITIES, "Lima"] if unseen else CITIES
    data = []
    for row in range(rows):
        real = rng.gauss(1000, 3)
        data.append(
            (
                maybe(real, math.nan, -1.0),
                maybe(rng.choice([0.1, 0.25, 2.5, -1.0]), math.nan),
                maybe(rng.randrange(-3, 9)),
                maybe(Decimal(rng.randrange(10_000)) / 100),
                rng.random() < 0.4,
                None if row % 17 == 5 else cities[row % len(cities)],  # with ties
                maybe(rng.choice([1.0, 2.5, 1e7]), math.nan),
                rng.randrange(4 + unseen),
                rng.choice([" ", "  ", ", "]).join(rng.choices(WORDS, k=rng.randrange(7))),
                rng.choice(["yes", "no", "yes" if real > 1000 else "maybe"]),
                real + rng.random(),
                rng.choice([0.0, 0.5, 1.0, 2.0]),
                vector(),
            )
        )
    schema = StructType.fromJson(
        {
            "type": "struct",
            "fields": [
                {"name": name, "type": kind, "nullable": True, "metadata": {}}
                for name, kind in COLUMNS.items()
            ],
        }
    ).add("vector", VectorUDT())
    return spark.createDataFrame(data, schema).repartition(rng.choice([1, 3, 7]), "level")


def draw_stages(rng):
    """Feature stages, and mostly an estimator. A policy of "error" may well fail on the table."""

    def policy():
        return rng.choices(["keep", "skip", "error"], [8, 8, 1])[0]

    def flip():
        return rng.random() < 0.5

    numbers = rng.sample(["real", "single", "whole", "price"], rng.randint(1, 4))
    filled = numbers if flip() else [f"{name}_filled" for name in numbers]
    imputer = feature.Imputer(
        inputCols=numbers, outputCols=filled, strategy=rng.choice(["mean", "median", "mode"])
    )
    stages = [imputer]
    if "real" not in numbers and "single" not in numbers and flip():
        imputer.setMissingValue(-1.0)
    parts = [*filled, *rng.sample(["flag", "vector"], rng.randint(0, 2))]

    labels = rng.sample(["city", "code", "whole"], rng.randint(1, 2))
    labels = [name for name in labels if name not in filled] or ["city"]
    indices = [f"{name}_index" for name in labels]
    order = rng.choice(["frequencyDesc", "frequencyAsc", "alphabetDesc", "alphabetAsc"])
    stages.append(
        feature.StringIndexer(
            inputCols=labels, outputCols=indices, stringOrderType=order, handleInvalid=policy()
        )
    )
    if flip():
        name, own = rng.choice(["real", "single", "target"]), {"handleInvalid": "skip"}
        if flip():
            own |= {"inputCol": name, "outputCol": "bucket", "numBuckets": rng.randint(2, 6)}
        else:
            own |= {"inputCols": [name, "target"][: 1 + (name != "target")]}
            own |= {"outputCols": ["bucket", "other_bucket"][: len(own["inputCols"])]}
            own |= {"numBucketsArray": [3, 5][: len(own["inputCols"])]}
        stages.append(feature.QuantileDiscretizer(**own))
        indices.append("bucket")
    elif flip():
        splits = [-math.inf, 999.0, 1002.0, math.inf]
        stages.append(feature.Bucketizer(splits=splits, inputCol="target", outputCol="bucket"))
        indices.append("bucket")
    if flip():
        given = [*indices, "level"]
        indices = [f"{name}_hot" for name in given]
        stages.append(
            feature.OneHotEncoder(
                inputCols=given,
                outputCols=indices,
                dropLast=flip(),
                handleInvalid=rng.choice(["keep", "keep", "error"]),
            )
        )
    parts += indices
    if flip():
        stages += _text_stages(rng, flip)
        parts.append("terms")

    sized = "vector" not in parts  # Spark can keep no row with a null unless all sizes are known.
    assembling = policy() if sized else rng.choice(["skip", "error"])
    stages.append(
        feature.VectorAssembler(inputCols=parts, outputCol="v0", handleInvalid=assembling)
    )
    maps = [
        feature.StandardScaler(withMean=flip(), withStd=rng.random() < 0.8),
        feature.MinMaxScaler(min=-1.0, max=rng.choice([1.0, 3.0])),
        feature.MaxAbsScaler(),
        feature.RobustScaler(withCentering=flip(), lower=rng.choice([0.1, 0.25])),
        feature.VectorIndexer(maxCategories=rng.choice([2, 5]), handleInvalid=policy()),
        PCA(k=2),
    ]
    chosen = sorted(rng.sample(range(len(maps)), rng.randint(0, 2)), key=lambda n: n != 4)
    for place, number in enumerate(chosen):
        stages.append(maps[number].setInputCol(f"v{place}").setOutputCol(f"v{place + 1}"))

    common = {"featuresCol": f"v{len(chosen)}", "weightCol": "weight" if flip() else None}
    classes = feature.StringIndexer(inputCol="answer", outputCol="label")
    return stages + rng.choice(
        [
            [],
            [classes, LogisticRegression(regParam=0.1, tol=1e-10, **common)],
            [classes, RandomForestClassifier(numTrees=2, maxDepth=3, bootstrap=False, **common)],
            [LinearRegression(labelCol="target", regParam=0.1, **common)],
            [GBTRegressor(labelCol="target", maxIter=2, maxDepth=2, **common)],
            [KMeans(k=2, **common)],
        ]
    )


def _text_stages(rng, flip):
    split = rng.choice(
        [
            feature.Tokenizer(),
            feature.RegexTokenizer(pattern=r"\W+", minTokenLength=rng.randint(0, 2)),
            feature.RegexTokenizer(pattern=r"[^ ,]+", gaps=False, toLowercase=False),
        ]
    )
    stages = [split.setInputCol("text").setOutputCol("words")]
    if flip():
        stages.append(feature.StopWordsRemover(inputCol="words", outputCol="kept"))
    count = rng.choice(
        [
            feature.HashingTF(numFeatures=16, binary=flip()),
            feature.CountVectorizer(vocabSize=rng.choice([4, 100]), minDF=rng.choice([1, 0.2])),
        ]
    )
    weighs = flip()
    stages.append(
        count.setInputCol(stages[-1].getOutputCol()).setOutputCol("counts" if weighs else "terms")
    )
    if weighs:
        stages.append(
            feature.IDF(inputCol="counts", outputCol="terms", minDocFreq=rng.choice([0, 40]))
        )
    return stages


def draw(spark, seed):
    """Stages, a table to fit them to, and one to transform."""
    rng = random.Random(seed)
    return draw_stages(rng), untidy_table(spark, rng, 150), untidy_table(spark, rng, 40, True)


def assert_close(ours, stock, where):
    if isinstance(stock, Vector):
        assert type(ours) is type(stock), (where, ours, stock)
    if isinstance(stock, Mapping):  # Spark 3.5 gives Java's.
        assert_close(sorted(ours), sorted(stock), where)
        for key in stock:
            assert_close(ours[key], stock[key], where)
    elif hasattr(stock, "toArray"):
        np.testing.assert_allclose(ours.toArray(), stock.toArray(), 1e-7, 1e-8, err_msg=where)
    elif isinstance(stock, float | np.ndarray) or (stock and where.endswith(".mean")):
        np.testing.assert_allclose(ours, stock, 1e-7, 1e-8, err_msg=where)
    else:
        assert ours == stock, where


def assert_same_stage(ours, stock):
    name = type(stock).__name__
    assert type(ours) is type(stock)
    assert name == "Bucketizer" or ours.uid == stock.uid  # pyspark gives that one a new uid.
    for params in ("_paramMap", "_defaultParamMap")[: 1 + (name != "Bucketizer")]:
        given, expected = (
            {p.name: v for p, v in getattr(m, params).items()} for m in (ours, stock)
        )
        np.testing.assert_equal(given, expected, name)
    for member in filter(lambda member: hasattr(type(stock), member), MODEL_DATA.split()):
        assert_close(getattr(ours, member), getattr(stock, member), f"{name}.{member}")
    if name == "LinearRegressionModel":
        assert_close(ours.coefficients, stock.coefficients, name)
    if name == "ImputerModel":
        assert_same_rows(ours.surrogateDF, stock.surrogateDF)


def assert_same_rows(ours, stock):
    for own, other in zip(ours.schema, stock.schema, strict=True):
        assert own == other, (own.jsonValue(), other.jsonValue())  # with the metadata
    given, expected = ours.collect(), stock.collect()
    assert len(given) == len(expected)
    for own, other in zip(given, expected, strict=True):
        for name in stock.columns:
            assert_close(own[name], other[name], name)
