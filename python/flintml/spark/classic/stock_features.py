"""Calls the constructors of MLlib's feature models, in the driver's JVM."""

import json
from typing import Any

from pyspark.ml import feature
from pyspark.ml.common import _py2java
from pyspark.sql import SparkSession, functions

from flintml.spark.classic.stock_models import new_java_object, with_params_in_jvm

_PACKAGE = "org.apache.spark.ml.feature."
# By the name of a saved column, the Java class of its array.
_ARRAYS = {
    "labelsArray": "[[Ljava.lang.String;",
    "vocabulary": "[Ljava.lang.String;",
    "categorySizes": "[I",
    "docFreq": "[J",
}


def new_feature_model(spark: SparkSession, estimator: Any, name: str, data: dict[str, Any]) -> Any:
    """The model of this class, with the estimator's uid and params. ``data`` is by saved column."""
    jvm: Any = spark._jvm
    if name == "ImputerModel":
        arguments = _surrogates(spark, data)
    else:
        arguments = [
            _array(jvm, _ARRAYS[column], value) if column in _ARRAYS else value
            for column, value in data.items()
        ]
    if name == "VectorIndexerModel":
        to_scala = jvm.PythonUtils.toScalaMap
        arguments[1] = to_scala({index: to_scala(dict(pairs)) for index, pairs in arguments[1]})
    if name == "IDFModel":
        idf = jvm.org.apache.spark.mllib.linalg.Vectors.fromML(
            _py2java(spark.sparkContext, arguments[0])
        )
        arguments = [jvm.org.apache.spark.mllib.feature.IDFModel(idf, *arguments[1:])]
    model = getattr(feature, name)(new_java_object(_PACKAGE + name, estimator.uid, *arguments))
    return with_params_in_jvm(estimator._copyValues(model))


def _array(jvm: Any, java_class: str, values: list) -> Any:
    """A Java array, in one call. Py4J would make one for each element."""
    kind = jvm.java.lang.Class.forName(java_class)
    return jvm.com.fasterxml.jackson.databind.ObjectMapper().readValue(json.dumps(values), kind)


def _surrogates(spark: SparkSession, surrogates: dict[str, float]) -> list[Any]:
    """An ImputerModel's arguments: two arrays in a newer Spark, and a DataFrame in an older."""
    jvm: Any = spark._jvm
    constructors = jvm.java.lang.Class.forName(_PACKAGE + "ImputerModel").getConstructors()
    if any(constructor.getParameterCount() == 3 for constructor in constructors):
        names = _array(jvm, _ARRAYS["vocabulary"], list(surrogates))
        # As text, since JSON has no number for an infinity.
        return [names, _array(jvm, "[D", list(map(json.dumps, surrogates.values())))]
    row = [functions.lit(value).alias(name) for name, value in surrogates.items()]
    return [spark.sql("VALUES 0").select(*row)]
