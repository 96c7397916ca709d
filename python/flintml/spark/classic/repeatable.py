"""Whether a classic frame's plan shows that every read of it gives each id the same row."""

from collections.abc import Iterator
from typing import Any

from py4j.java_gateway import JavaObject
from pyspark.sql import Column, DataFrame

from flintml.spark.classic.jar import items
from flintml.spark.classic.private import or_else

_SOURCES = {"LogicalRelation", "HiveTableRelation", "DataSourceV2Relation", "LocalRelation"}
_SOURCES |= {"Range"}
# What these put out does not depend on the order of what they read.
_STEPS = {"Project", "Filter", "Join", "Sort", "Repartition", "RepartitionByExpression"}
_STEPS |= {"SubqueryAlias", "View", "ResolvedHint"}
# Spark calls these deterministic, but a second query can get other values from them.
_OPAQUE = "PYTHON_UDF", "CURRENT_LIKE", "PLAN_EXPRESSION"


@or_else(False)  # A copy is always right.
def is_repeatable(df: DataFrame, ids: Column) -> bool:
    """True only if the ids come straight from a source, through steps that are known."""
    jvm: Any = df.sparkSession._jvm
    plan = df.select(ids)._jdf.queryExecution().analyzed()
    patterns = jvm.org.apache.spark.sql.catalyst.trees.TreePattern
    opaque = (plan.containsPattern(getattr(patterns, name)()) for name in _OPAQUE)
    if any(opaque) or not all(map(_is_known, nodes := list(_nodes(plan)))):
        return False
    if not plan.deterministic():
        steps = (step for node in nodes for step in items(node.expressions()))
        if not all(step.deterministic() or _is_mllibs(step) for step in steps):
            return False
    ids = plan.output().head()
    return any(source.outputSet().contains(ids) for source in items(plan.collectLeaves()))


def _nodes(plan: JavaObject) -> Iterator[JavaObject]:
    waiting = [plan]
    while waiting:
        yield (node := waiting.pop())
        waiting += items(node.children())


def _is_known(node: JavaObject) -> bool:
    name = node.nodeName()
    return node.rdd().isCheckpointed() if name == "LogicalRDD" else name in _SOURCES | _STEPS


def _is_mllibs(column: JavaObject) -> bool:
    """VectorAssembler and StringIndexer claim to be random, so that no filter moves past them."""
    return (
        column.nodeName() == "Alias"
        and (udf := column.child()).nodeName() == "ScalaUDF"
        and udf.function().getClass().getName().startswith("org.apache.spark.ml.feature.")
        and all(argument.deterministic() for argument in items(udf.children()))
    )
