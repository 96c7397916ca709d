"""Fits the four estimators on public data that pyspark ships, and compares with MLlib."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyspark
from pyspark.ml.linalg import Vectors
from pyspark.sql import DataFrame, SparkSession

from flintml.classification import LogisticRegression
from flintml.cli.session import session
from flintml.clustering import KMeans
from flintml.errors import FlintError
from flintml.feature import PCA
from flintml.regression import LinearRegression

IRIS = "Fisher's irises", "sample_multiclass_classification_data.txt"
PROSTATE = "Stamey's prostate study", "ridge-data/lpsa.data"

Score = Callable[[Any, np.ndarray, np.ndarray], float]


def _cost(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    return np.square(x[:, None] - np.array(model.clusterCenters())).sum(axis=2).min(axis=1).sum()


def _explained(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    return (x @ model.pc.toArray()).var(axis=0).sum() / x.var(axis=0).sum()


def _rmse(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    return np.sqrt(np.mean((x @ model.coefficients.toArray() + model.intercept - y) ** 2))


def _log_loss(model: Any, x: np.ndarray, y: np.ndarray) -> float:
    margins = x @ model.coefficientMatrix.toArray().T + model.interceptVector.toArray()
    return np.mean(np.logaddexp.reduce(margins, axis=1) - margins[range(len(y)), y.astype(int)])


CASES: list[tuple[Any, dict[str, Any], tuple[str, str], str, Score]] = [
    (KMeans, {"k": 3}, IRIS, "cost, best of 3", _cost),
    # Not pyspark's MNIST sample, on which MLlib can be wrong: see docs/compatibility.md.
    (PCA, {"k": 2, "inputCol": "features"}, IRIS, "variance explained", _explained),
    (LinearRegression, {"regParam": 0.05, "elasticNetParam": 0.5}, PROSTATE, "RMSE", _rmse),
    (LogisticRegression, {"regParam": 0.01}, IRIS, "log loss", _log_loss),
]


def run_demo() -> None:
    folder = _data_folder()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with session("demo", {"spark.master": "local[2]"}, "ERROR") as spark:
        line = "{:<20}{:<25}{:<20}{:>11}{:>11}".format
        print(line("Estimator", "Data", "Measure", "flintml", "MLlib"))
        for estimator, params, (title, file), measure, score in CASES:
            df, x, y = _read(spark, folder / file)
            runs = [{"seed": seed} for seed in range(3)] if estimator is KMeans else [{}]
            scores = [
                f"{min(score(kind(**params, **run).fit(df), x, y) for run in runs):.6f}"
                for kind in (estimator, estimator._stock_class)
            ]
            print(line(estimator.__name__, title, measure, *scores), flush=True)


def _data_folder() -> Path:
    for home in (Path(pyspark.__file__).parent, Path(os.environ.get("SPARK_HOME", "."))):
        if (home / "data/mllib").is_dir():
            return home / "data/mllib"
    raise FlintError("This Spark came without its data/mllib folder. Use pyspark from pip.")


def _read(spark: SparkSession, file: Path) -> tuple[DataFrame, np.ndarray, np.ndarray]:
    if file.suffix == ".txt":
        df = spark.read.format("libsvm").load(str(file))
    else:
        table = np.loadtxt(file.read_text().replace(",", " ").splitlines())
        rows = [(float(row[0]), Vectors.dense(row[1:])) for row in table]
        df = spark.createDataFrame(rows, ["label", "features"])
    labels, features = zip(*df.cache().collect(), strict=True)
    return df, np.array([vector.toArray() for vector in features]), np.array(labels)
