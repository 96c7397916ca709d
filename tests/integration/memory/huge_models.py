"""Fits whose models no worker could hold, and the error of each."""

import json
from pathlib import Path

from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession

from flintml.classification import LogisticRegression
from flintml.clustering import KMeans
from flintml.errors import FlintError
from flintml.feature import PCA
from flintml.regression import LinearRegression
from flintml.tuning import TrainValidationSplit

spark = SparkSession.builder.getOrCreate()


def frame(vectors, last_label=1.0):
    labels = [float(n % 2) for n in range(len(vectors) - 1)] + [last_label]
    return spark.createDataFrame(list(zip(vectors, labels, strict=True)), ["features", "label"])


def one_hot(rows, num_features):
    return [Vectors.sparse(num_features, {num_features - 1 - n: 1.0}) for n in range(rows)]


def overlapping(rows, num_features, stored):
    return [
        Vectors.sparse(num_features, range(n, n + stored), [n + 1.0] * stored) for n in range(rows)
    ]


widest = frame(one_hot(40, 2**31 - 1))
search = TrainValidationSplit(
    estimator=LinearRegression(), estimatorParamMaps=[{}], evaluator=RegressionEvaluator(), seed=1
)
dense = spark.range(900).selectExpr("array_repeat(double(id), 60000) AS features")
cases = {
    "logistic": (LogisticRegression(), widest),
    "linear": (LinearRegression(), widest),
    "huber": (LinearRegression(loss="huber"), widest),
    "PCA": (PCA(k=2, inputCol="features"), widest),
    "KMeans": (KMeans(), widest),
    "tuning": (search, widest),
    "stray label": (LogisticRegression(), frame(overlapping(40, 2000, 1000), 65535.0)),
    "components": (PCA(k=2000, inputCol="features"), frame(one_hot(40, 1 << 20))),
    "k × features": (KMeans(k=900, float32_inputs=True), dense),
}
errors = {}
for name, (estimator, df) in cases.items():
    try:
        errors[name] = repr(estimator.fit(df))
    except FlintError as error:
        errors[name] = str(error)
Path("result.json").write_text(json.dumps(errors))
