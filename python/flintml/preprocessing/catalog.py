"""The feature stages that ranks can fit and apply, by the name of MLlib's class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from flintml.comm.base import Communicator
from flintml.preprocessing import categories, numbers, vectors
from flintml.preprocessing.plan import Step, blaming
from flintml.preprocessing.table import Table
from flintml.serving.stages.base import FittedStage

ColumnKind = Literal["number", "boolean", "text", "tokens", "vector"]


@dataclass(frozen=True)
class StageKind:
    """What a stage reads and makes, and how it is fitted. A transformer has no ``fit``."""

    reads: tuple[ColumnKind, ...]
    makes: ColumnKind
    fit: Callable[[Step, Table, Communicator], FittedStage] | None = None
    # Whether MLlib would take these params. If not, it is left to say why.
    valid: Callable[[dict[str, Any]], bool] = lambda params: True


def _has_valid_error(params: dict[str, Any]) -> bool:
    return 0 <= params["relativeError"] <= 1


def _has_valid_buckets(params: dict[str, Any]) -> bool:
    if (each := params.get("numBucketsArray")) is None:
        return params["numBuckets"] >= 2
    fits_columns = len(each) == len(params.get("inputCols", ())) > 0
    return fits_columns and params["numBuckets"] == 2 and min(each) >= 2


STAGES = {
    "Imputer": StageKind(
        ("number",),
        "number",
        numbers.fit_imputer,
        lambda p: p["strategy"] in ("mean", "median", "mode") and _has_valid_error(p),
    ),
    "QuantileDiscretizer": StageKind(
        ("number",),
        "number",
        numbers.fit_quantile_discretizer,
        lambda p: _has_valid_buckets(p) and _has_valid_error(p),
    ),
    "Bucketizer": StageKind(("number",), "number"),
    "StringIndexer": StageKind(
        ("text", "number"),
        "number",
        categories.fit_string_indexer,
        lambda p: p["stringOrderType"] in categories.LABEL_ORDERS,
    ),
    "OneHotEncoder": StageKind(
        ("number",),
        "vector",
        categories.fit_one_hot_encoder,
        lambda p: p["handleInvalid"] != "skip",
    ),
    "VectorAssembler": StageKind(("number", "boolean", "vector"), "vector"),
    "VectorIndexer": StageKind(
        ("vector",), "vector", categories.fit_vector_indexer, lambda p: p["maxCategories"] >= 2
    ),
    "StandardScaler": StageKind(("vector",), "vector", vectors.fit_standard_scaler),
    "MinMaxScaler": StageKind(
        ("vector",), "vector", vectors.fit_min_max_scaler, lambda p: p["min"] < p["max"]
    ),
    "MaxAbsScaler": StageKind(("vector",), "vector", vectors.fit_max_abs_scaler),
    "RobustScaler": StageKind(
        ("vector",),
        "vector",
        vectors.fit_robust_scaler,
        lambda p: 0 < p["lower"] < p["upper"] < 1 and _has_valid_error(p),
    ),
    "Normalizer": StageKind(("vector",), "vector", valid=lambda p: p["p"] >= 1),
    "PCA": StageKind(("vector",), "vector", vectors.fit_components),
    "Tokenizer": StageKind(("text",), "tokens"),
    "RegexTokenizer": StageKind(("text",), "tokens", valid=lambda p: p["minTokenLength"] >= 0),
    "StopWordsRemover": StageKind(("tokens",), "tokens"),
    "NGram": StageKind(("tokens",), "tokens", valid=lambda p: p["n"] >= 1),
    "HashingTF": StageKind(("tokens",), "vector", valid=lambda p: p["numFeatures"] > 0),
    "CountVectorizer": StageKind(
        ("tokens",),
        "vector",
        categories.fit_count_vectorizer,
        lambda p: p["vocabSize"] > 0 and min(p["minDF"], p["maxDF"], p["minTF"]) >= 0,
    ),
    "IDF": StageKind(("vector",), "vector", vectors.fit_idf, lambda p: p["minDocFreq"] >= 0),
}


def fit_steps(table: Table, comm: Communicator) -> list[FittedStage]:
    """Fit the table's steps in order. Every rank gets the same models."""
    for step in table.plan.steps:
        fit = STAGES[step.name].fit
        with blaming(step.name):
            table.add(fit(step, table, comm) if fit else FittedStage(step.name, step.params, {}))
    return table.fitted
