"""Classifies documents. Arguments: DATA OUTPUT."""

import sys

from phases import phase, write_result
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import IDF, CountVectorizer, Tokenizer
from pyspark.sql import SparkSession

data, output = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()

with phase("open"):
    train = spark.read.parquet(f"{data}/train")
    test = spark.read.parquet(f"{data}/test")

with phase("fit"):
    stages = [
        Tokenizer(inputCol="text", outputCol="words"),
        CountVectorizer(inputCol="words", outputCol="counts", minDF=5),
        IDF(inputCol="counts", outputCol="features"),
        LogisticRegression(regParam=0.1),
    ]
    model = Pipeline(stages=stages).fit(train)

with phase("evaluate"):
    auc = BinaryClassificationEvaluator().evaluate(model.transform(test))

write_result(output, auc)
