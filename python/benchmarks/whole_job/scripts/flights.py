"""Predicts which flights arrive late. Arguments: DATA OUTPUT logistic|gbt|forest."""

import sys

from phases import phase, write_result
from pyspark.ml import Pipeline
from pyspark.ml.classification import GBTClassifier, LogisticRegression, RandomForestClassifier
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import (
    Imputer,
    OneHotEncoder,
    StandardScaler,
    StringIndexer,
    VectorAssembler,
)
from pyspark.sql import SparkSession

data, output, learner = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()

with phase("open"):
    train = spark.read.parquet(f"{data}/train")
    test = spark.read.parquet(f"{data}/test")

with phase("fit"):
    numbers = [name for name, kind in train.dtypes if kind == "double" and name != "label"]
    strings = [name for name, kind in train.dtypes if kind == "string"]
    filled = [f"{name}_filled" for name in numbers]
    indices = [f"{name}_index" for name in strings]
    one_hot = [f"{name}_one_hot" for name in strings]
    stages = [
        Imputer(strategy="median", inputCols=numbers, outputCols=filled),
        StringIndexer(inputCols=strings, outputCols=indices, handleInvalid="keep"),
    ]
    if learner == "logistic":
        stages += [
            OneHotEncoder(inputCols=indices, outputCols=one_hot),
            VectorAssembler(inputCols=filled + one_hot, outputCol="unscaled"),
            StandardScaler(inputCol="unscaled", outputCol="features"),
            LogisticRegression(regParam=1e-4),
        ]
    else:
        stages += [
            VectorAssembler(inputCols=filled + indices, outputCol="features"),
            GBTClassifier(maxIter=40, maxBins=128)
            if learner == "gbt"
            else RandomForestClassifier(numTrees=40, maxDepth=10, maxBins=128),
        ]
    model = Pipeline(stages=stages).fit(train)

with phase("evaluate"):
    auc = BinaryClassificationEvaluator().evaluate(model.transform(test))

with phase("save"):
    model.save(f"{output}/model")

with phase("score"):
    scores = model.transform(test).select("id", "probability", "prediction")
    scores.write.parquet(f"{output}/scores")

write_result(output, auc)
