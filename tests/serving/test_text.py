"""The text stages give exactly Spark's tokens and counts, on seeded untidy text."""

import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml import feature as f
from pyspark.ml.linalg import SparseVector

import flintml
from flintml.classification import LogisticRegression
from flintml.errors import InvalidDataError
from flintml.serving.arrow import batch_of, rows_of
from flintml.serving.strings import from_strings
from flintml.serving.text.lookup import TermIndex
from flintml.serving.text.patterns import translate
from tests.serving.in_memory import apply

PIECES = [
    *"aabBIi19_.,-'$&]  \t\n\r\x0b\x1c\x85\xa0\u2003\u0301\u0307\u0323\xad\u200d",
    *"\u03a3\u03a3\u0391\u0130\u0131éÉßẞǅ\u212a東カ٣😀\U00010400\U0001d49c",
    *["the ", "The ", " and ", " is ", "ΟΔΟΣ", "ISPARTA", "it's ", "  ", "\r\n", "longer-word "],
]
PATTERNS = [
    *[r"\s+", r"\W", r"\W+", r"\w+", r"[^\p{L}]+", r"\P{L}", r"[\s\p{Punct}]+", ",", "😀", "."],
    *[r"(?U)\W+", r"(?U)\b\w\w+\b", r"(?U)\s|\d\B", r"\s*,\s*", r"\p{L}+|[^\p{L}\s]+", r"\h"],
    *[r"(?i)[a-b]+(?:'s)?", r"(\w)(\d|-)+?", r"(?<=[.,])\s", r"\w(?!\d)", r"^.|.$", r"(?s).{2}"],
    *[r"[a-z&&[^b]]+", r"[]\w-&]+", r"\Q.,\E|\x41|\u00e9", r"\p{Lu}\p{IsLl}*"],
]


def texts(count, seed=0):
    rng = random.Random(seed)
    return ["", " ", *("".join(rng.choices(PIECES, k=rng.randrange(14))) for _ in range(count))]


def fitted(stage, **data):
    """What ``apply`` takes for one of pyspark's stages."""
    params = {param.name: value for param, value in stage.extractParamMap().items()}
    return {"name": type(stage).__name__, "data": data, **params}


def cells(column):
    """Tokens as lists, and vectors as pyspark's, which must store the same values."""
    if hasattr(column, "indptr"):
        rows = (column[[n]] for n in range(column.shape[0]))
        return [(x.shape[1], x.indices.tolist(), x.data.tolist()) for x in rows]
    return [
        (c.size, c.indices.tolist(), c.values.tolist()) if isinstance(c, SparseVector) else c
        for c in column
    ]


def assert_as_in_spark(df, stages, batch):
    """Each stage reads what the one before it would have spilled."""
    rows = rows_of(batch, {})
    for stage in stages:
        data = {"vocabulary": stage.vocabulary} if hasattr(stage, "vocabulary") else {}
        apply(rows, **fitted(stage, **data))
    outputs = [stage.getOutputCol() for stage in stages]
    rows = rows_of(batch_of(rows, outputs), {})
    expected = PipelineModel(stages).transform(df).select(outputs).collect()
    assert len(expected) == len(rows) == len(batch)
    for stage, name, theirs in zip(stages, outputs, zip(*expected, strict=True), strict=True):
        ours = rows.vectors(name) if rows.column(name).ndim == 2 else rows.values(name)
        for given, a, b in zip(batch[0], cells(ours), cells(theirs), strict=True):
            assert a == b, (given, fitted(stage))


def test_tokenizers_split_as_java_does(spark):
    stages = [f.Tokenizer(inputCol="text")]
    for n, pattern in enumerate(PATTERNS):
        stages += [
            f.RegexTokenizer(inputCol="text", pattern=pattern, gaps=gaps)
            .setMinTokenLength([0, 1, 0, 2][n % 4] if gaps else n % 3)
            .setToLowercase(n % 2 == 0)
            for gaps in (True, False)
        ]
    given = texts(1500)
    df = spark.createDataFrame([[text] for text in given], "text string").coalesce(1)
    assert_as_in_spark(df, stages, pa.RecordBatch.from_pydict({"text": ["cut off", *given]})[1:])


def test_tokens_are_filtered_and_counted_as_in_spark(spark):
    rng, words = random.Random(0), [None, "null", "I", "\u0130", "i", "THE", *texts(200)]
    given = [rng.choices(words[: rng.choice([8, 999])], k=rng.randrange(12)) for _ in range(500)]
    df = spark.createDataFrame([[row] for row in given], "w array<string>").coalesce(1)
    w, stops = {"inputCol": "w"}, ["\u0131", "the", *(word.lower() for word in words[8:99])]
    stages = [
        f.StopWordsRemover(outputCol="kept", **w),
        f.StopWordsRemover(stopWords=stops, caseSensitive=True, **w),
        *(f.StopWordsRemover(stopWords=stops, locale=at, **w) for at in ("de", "tr", "tr_TR")),
        *(f.NGram(n=n, outputCol=f"grams{n}", **w) for n in (1, 3)),
        f.HashingTF(numFeatures=2**31 - 1, **w),
        f.HashingTF(numFeatures=7, binary=True, inputCol="kept"),
        f.HashingTF(inputCol="grams3"),
        *(
            f.CountVectorizerModel.from_vocabulary(sorted(set(words[1:99])), "w", f"c{n}", *args)
            for n, args in enumerate([(1.0, False), (2.0, True), (1.5, False), (0.2, False)])
        ),
    ]
    assert_as_in_spark(df, stages, pa.RecordBatch.from_pydict({"w": given}))


def test_invalid_utf8_is_read_as_java_reads_it(spark):
    rng, pieces = random.Random(0), b"a \x80\x90\xa0\xbf\xc0\xc3\xe0\xe2\xed\xf0\xf4\xff"
    given = [bytes(rng.choices(pieces, k=6)) for _ in range(2000)]
    df = spark.createDataFrame([[text] for text in given], "raw binary").coalesce(1)
    batch = pa.RecordBatch.from_pydict({"text": pa.array(given).view(pa.string())})
    stages = [f.Tokenizer(inputCol="text", outputCol="w"), f.HashingTF(inputCol="w")]
    assert_as_in_spark(df.selectExpr("string(raw) AS text"), stages, batch)


@pytest.fixture(scope="module")
def pipeline(spark, tmp_path_factory):
    rows = [(text, n % 2.0) for n, text in enumerate(texts(200))]
    stages = [
        f.RegexTokenizer(inputCol="text", outputCol="words", pattern=r"\W+"),
        f.StopWordsRemover(inputCols=["words"], outputCols=["kept"]),
        f.HashingTF(inputCol="kept", outputCol="hashed"),
        f.CountVectorizer(inputCol="kept", outputCol="counts"),
        f.IDF(inputCol="counts", outputCol="features", minDocFreq=2),
        LogisticRegression(regParam=0.1),
    ]
    df = spark.createDataFrame(rows, "text string, label double").coalesce(1)
    model = Pipeline(stages=stages).fit(df)
    model.save(str(path := tmp_path_factory.mktemp("text") / "model"))
    return model, flintml.load_local(path)


def test_a_saved_pipeline_scores_text_in_any_form(spark, pipeline):
    (model, local), given = pipeline, texts(100, seed=1)
    expected = model.transform(spark.createDataFrame([[t] for t in given], "text string")).collect()
    found = local.transform({"text": given})
    for name in ("words", "kept", "hashed", "counts", "features"):
        assert cells(found[name]) == cells([row[name] for row in expected]), name
    assert (found["features"].data == 0).any()
    probabilities, frame = [row.probability for row in expected], pd.DataFrame({"text": given})
    for form in (
        [{"text": text} for text in given],
        np.array(given)[:, None],
        frame,
        frame.astype("string[pyarrow]"),
        frame.astype("category"),
    ):
        assert_allclose(local.predict_proba(form), probabilities, 1e-13)
    for text, each in zip(given[:9], probabilities, strict=False):
        assert_allclose(local.predict_proba([{"text": text}]), [each], 1e-13)
    assert local.transform(frame)["kept"].tolist() == [row.kept for row in expected]
    assert local.predict_proba([]).shape == (0, 2)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "'text' has no text in row 1"),
        (np.nan, "'text' has no text in row 1"),
        (3, "'text' needs a string"),
        (["a"], "'text' needs a string"),
        ("\ud83d", "'text' needs a string"),
    ],
    ids=range(5),
)
def test_what_is_not_text_is_refused(pipeline, value, message):
    with pytest.raises(InvalidDataError, match=message):
        pipeline[1].predict({"text": ["a", value]})


@pytest.mark.classic
def test_hashes_of_a_model_from_spark_2(spark, tmp_path):
    f.HashingTF(inputCol="w", outputCol="v", numFeatures=999).save(path := str(tmp_path / "model"))
    now, given = flintml.load_local(path), [texts(50), ["a"], []]
    for checksum in tmp_path.rglob(".*.crc"):
        checksum.unlink()
    (file,) = tmp_path.glob("model/metadata/part-*")
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"sparkVersion": "1.6.3", "defaultParamMap": {}})
    )
    df = spark.createDataFrame([[row] for row in given], "w array<string>")
    expected = cells([row.v for row in f.HashingTF.load(path).transform(df).collect()])
    for form in (given, {"w": given}, {"w": list(map(np.array, given))}):
        assert cells(flintml.load_local(path).transform(form)["v"]) == expected
    assert cells(now.transform(given)["v"]) != expected
    for value, message in [(None, "no list of tokens"), ("ab", "needs a list"), ([1], "needs a")]:
        with pytest.raises(InvalidDataError, match=message):
            now.transform({"w": [["a"], value]})


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"\b\w+\b", "Java 19"),
        (r"\W*", "empty string"),
        (r"(?=[A-Z])", "empty string"),
        (r"(a?)+b", "repeats what"),
        (r"a++", r"no translation from \+ on"),
        (r"(?m)^a", "no translation from"),
        (r"\p{IsGreek}", "IsGreek"),
        (r"(?iu)é", "case"),
        (r"[^a[b]]", "Java 9"),
        (r"(?<=\p{L})-", "looks behind"),
        (r"(?<=a|bc)-", "fixed-width"),
        (r"[a", "ends too soon"),
    ],
)
def test_a_pattern_whose_meaning_is_unsure_is_refused(pattern, reason):
    with pytest.raises(NotImplementedError, match=reason):
        translate(pattern)


def test_a_large_vocabulary_finds_what_a_dict_finds():
    terms = texts(20_000)
    index = TermIndex(terms[:10_000])
    expected = {term: n for n, term in enumerate(terms[:10_000])}
    assert index.find(from_strings(terms)).tolist() == [expected.get(term, -1) for term in terms]
