"""Computes the vector of several feature stages by one UDF, with the jar's ``FeatureScorer``.

MLlib has a UDF for each stage, and converts every row to Spark's format and back between them.
Here each vector column is computed straight from the columns that its first stage reads, so Spark
prunes the columns in between unless they are selected. Schemas and their checks stay MLlib's.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from py4j.java_gateway import JavaObject
from pyspark import SparkContext
from pyspark.ml import Transformer, feature
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions

from flintml.spark.classic import jar
from flintml.spark.classic.private import or_else

# A vocabulary is broadcast once, and Spark drops it when no model or plan refers to it.
_vocabularies: weakref.WeakKeyDictionary[Transformer, tuple[SparkContext, JavaObject]] = (
    weakref.WeakKeyDictionary()
)


class _OneHot(NamedTuple):
    """A column that encodes the column ``source``."""

    source: str
    size: int
    categories: int
    keeps_unseen: bool


class _Words(NamedTuple):
    """A column of the words in the column ``source``."""

    source: str


class _Scored(NamedTuple):
    """A column that a ``FeatureScorer`` computes from some SQL expressions."""

    scorer: JavaObject
    inputs: list[str]
    deterministic: bool


class FeatureFuser:
    """Applies a pipeline's stages in order, and remembers how their columns are computed."""

    def __init__(self) -> None:
        self._origins: dict[str, _OneHot | _Words | _Scored] = {}

    def transform(self, stage: Any, df: DataFrame) -> DataFrame:
        appliers: dict[type, Callable[[Any, DataFrame], DataFrame]] = {
            feature.StringIndexerModel: self._index,
            feature.OneHotEncoderModel: self._encode,
            feature.VectorAssembler: self._assemble,
            feature.Tokenizer: self._tokenize,
            feature.CountVectorizerModel: self._count,
            feature.StandardScalerModel: self._scale,
            feature.IDFModel: self._scale,
        }
        fuses = type(stage) in appliers and _only_adds_columns(stage, df)
        # If it is the stage that refuses the frame, it does so again below.
        if fuses and (fused := or_else(None)(appliers[type(stage)])(stage, df)) is not None:
            return fused
        self._origins.clear()  # It may change any column.
        return stage.transform(df)

    def _index(self, stage: Any, df: DataFrame) -> DataFrame:
        return stage.transform(df)

    def _encode(self, stage: Any, df: DataFrame) -> DataFrame:
        encoded = stage.transform(df)
        keeps = stage.getHandleInvalid() == "keep"
        columns = _columns(stage, "input"), _columns(stage, "output"), stage.categorySizes
        for source, name, categories in zip(*columns, strict=True):
            size = categories + keeps - stage.getDropLast()
            self._origins[name] = _OneHot(source, size, categories, keeps)
        return encoded

    def _assemble(self, stage: Any, df: DataFrame) -> DataFrame:
        assembled = stage.transform(df)
        if not _has_jar(df):
            return assembled
        scorer, inputs = jar.new_object(df.sparkSession, "Assembler"), []
        scorer.keepInvalid(stage.getHandleInvalid() == "keep")
        for name in stage.getInputCols():
            origin, field = self._origins.get(name), df.schema[name]
            if isinstance(origin, _OneHot):
                scorer.addOneHot(origin.size, origin.categories, origin.keeps_unseen)
                inputs.append(f"double(`{origin.source}`)")
            elif isinstance(field.dataType, VectorUDT):
                scorer.add(_declared_size(field.metadata))
                inputs.append(f"`{name}`")
            else:
                scorer.add(1)
                inputs.append(f"double(`{name}`)")
        # Like MLlib's, it is called nondeterministic, so that it runs after any filter of nulls.
        scored = _Scored(scorer, inputs, deterministic=False)
        return self._with_output(stage, assembled, scored, assembled._jdf.schema())

    def _tokenize(self, stage: Any, df: DataFrame) -> DataFrame:
        self._origins[stage.getOutputCol()] = _Words(stage.getInputCol())
        return stage.transform(df)

    def _count(self, stage: Any, df: DataFrame) -> DataFrame:
        schema = _checked_schema(stage, df)
        if not _has_jar(df) or (vocabulary := _broadcast_vocabulary(stage, df)) is None:
            return stage.transform(df)
        scorer = jar.new_object(df.sparkSession, "TermCounter")
        size = len(stage._java_obj.vocabulary())
        scorer.configure(vocabulary, size, float(stage.getMinTF()), stage.getBinary())
        origin = self._origins.get(stage.getInputCol())
        source = origin.source if isinstance(origin, _Words) else stage.getInputCol()
        scored = _Scored(scorer, [f"`{source}`"], deterministic=True)
        return self._with_output(stage, df, scored, schema)

    def _scale(self, stage: Any, df: DataFrame) -> DataFrame:
        if not isinstance(origin := self._origins.get(stage.getInputCol()), _Scored):
            return stage.transform(df)
        schema, model = _checked_schema(stage, df), stage._java_obj
        if isinstance(stage, feature.IDFModel):
            scorer = origin.scorer.multiplied(model.idf())
        else:
            flags = stage.getWithMean(), stage.getWithStd()
            scorer = origin.scorer.standardized(model.mean(), model.std(), *flags)
        return self._with_output(stage, df, origin._replace(scorer=scorer), schema)

    def _with_output(
        self, stage: Any, df: DataFrame, scored: _Scored, schema: JavaObject
    ) -> DataFrame:
        """Add or replace the stage's output, with the metadata that it has in ``schema``."""
        jvm: Any = df.sparkSession._jvm
        name = stage.getOutputCol()
        self._origins[name] = scored
        udf = scored.scorer.asUdf(jvm.org.apache.spark.ml.linalg.SQLDataTypes.VectorType())
        udf = (udf if scored.deterministic else udf.asNondeterministic()).withName(stage.uid)
        inputs = functions.expr(f"struct({', '.join(scored.inputs)})")
        column = udf.apply(jvm.PythonUtils.toSeq([inputs._jc]))
        return df.withColumn(
            name, Column(getattr(column, "as")(name, schema.apply(name).metadata()))
        )


def _columns(stage: Any, side: str) -> list[str]:
    """The names of a stage's "input" or "output" columns."""
    one, several = f"{side}Col", f"{side}Cols"
    if stage.hasParam(several) and stage.isSet(several):
        return stage.getOrDefault(several)
    return [stage.getOrDefault(one)] if stage.hasParam(one) and stage.isDefined(one) else []


def _only_adds_columns(stage: Any, df: DataFrame) -> bool:
    """Whether a stage reads whole columns by their exact names, and replaces none."""
    inputs, outputs = _columns(stage, "input"), _columns(stage, "output")
    present = list(df._jdf.columns())  # Py4J takes 40 ms for a schema with long metadata.
    after = [name.lower() for name in present + outputs]
    plain = all(name and "." not in name and "`" not in name for name in inputs + outputs)
    return plain and bool(inputs) and set(inputs) <= set(present) and len(set(after)) == len(after)


def _declared_size(metadata: dict[str, Any]) -> int:
    """A vector column's size. The assembler has refused to keep nulls without it."""
    return metadata.get("ml_attr", {}).get("num_attrs", 0)


def _has_jar(df: DataFrame) -> bool:
    return jar.why_unavailable(df.sparkSession) is None


def _checked_schema(stage: Any, df: DataFrame) -> JavaObject:
    return stage._to_java().transformSchema(df._jdf.schema())


def _broadcast_vocabulary(stage: Any, df: DataFrame) -> JavaObject | None:
    sc = df.sparkSession.sparkContext
    if stage not in _vocabularies or _vocabularies[stage][0] is not sc:
        table = jar.new_object(df.sparkSession, "TermCounter").index(stage._java_obj.vocabulary())
        _vocabularies[stage] = sc, None if table is None else sc._jsc.broadcast(table)
    return _vocabularies[stage][1]
