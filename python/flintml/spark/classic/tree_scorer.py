"""Scores trees inside the JVM, with the jar's ``TreeScorer``.

It reads a forest from a flat array of 64-bit words, in which a place is a word's index:

    roots     the place of each tree's first node
    nodes     two words each, in pre-order, so that the left child comes next
    sets      per categorical split: the arity, a number of words, and in those a bit for each
              category that goes left
    values    per leaf, the float64s that it adds to a row's sums
    strings   per string feature: its index, how many levels it has, their rising keys and codes

    node          first word            second word: high half, low half
    continuous    its threshold         the feature, the place of the right child
    categorical   the place of its set  -2 - the feature, the place of the right child
    leaf          that of its values    -1, its number within the tree

The low half's top bit is set where NaN, and what is no category, go left.
"""

import weakref

import numpy as np
from py4j.java_gateway import JavaObject
from pyspark import SparkContext
from pyspark.sql import Column, DataFrame, SparkSession

from flintml.compute.tree import Tree
from flintml.predictors.ensemble import Ensemble
from flintml.predictors.trees import TreePredictor
from flintml.spark.classic import jar
from flintml.spark.classic.stock_models import as_vectors
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.columns import feature_column
from flintml.spark.data.validation import describe_features

_WORDS_PER_CALL = 1 << 20

# A forest's array is broadcast once, and Spark drops it when no model or plan refers to it.
_sent: weakref.WeakKeyDictionary[Ensemble, tuple[SparkContext, JavaObject]] = (
    weakref.WeakKeyDictionary()
)


def outputs_in_jvm(
    df: DataFrame,
    features: str | list[str],
    predictor: TreePredictor,
    vectors: Column | None = None,
) -> Column:
    """An array of each row's outputs, with the prediction first. ``vectors`` hold the features."""
    ensemble = predictor.ensemble
    return _apply(df, features, vectors, ensemble, ensemble.link, predictor.thresholds or [])


def leaves_in_jvm(df: DataFrame, features: str | list[str], ensemble: Ensemble) -> Column:
    """An array of each row's leaves."""
    return _apply(df, features, None, ensemble, "leaves", [])


def flatten_trees(ensemble: Ensemble) -> np.ndarray:
    """Encode an ensemble as the one flat array that the JVM's scorer reads."""
    sizes = np.array([len(tree) for tree in ensemble.trees])
    roots = len(sizes) + 2 * (sizes.cumsum() - sizes)
    nodes, rest, place = [], [], len(sizes) + 2 * sizes.sum()
    for tree, values, root in zip(ensemble.trees, ensemble.values, roots, strict=True):
        leaf, categorical = tree.feature < 0, tree.arity > 0
        number = leaf.cumsum() - 1
        sets, set_starts = _sets(tree)
        first = tree.threshold.astype(np.float64).view(np.int64)
        first[categorical] = place + set_starts
        first[leaf] = place + len(sets) + number[leaf] * values.shape[1]
        high = np.where(categorical, -2 - tree.feature, tree.feature).astype(np.int64)
        right = root + 2 * tree.right.astype(np.int64) | tree.default_left.astype(np.int64) << 31
        low = np.where(leaf, number, right)
        nodes.append(np.column_stack([first, high << 32 | low]).ravel())
        rest += [sets, values[leaf].astype(np.float64).ravel().view(np.int64)]
        place += len(sets) + len(rest[-1])
    return np.concatenate([roots, *nodes, *rest, _strings(ensemble)]).astype("<i8", copy=False)


def _strings(ensemble: Ensemble) -> np.ndarray:
    tables = [([own.feature, len(own.keys)], *own.by_key) for own in ensemble.levels]
    return np.concatenate([[], *(part for table in tables for part in table)]).astype(np.int64)


def _sets(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """A tree's sets, and where each starts among them."""
    splits = np.flatnonzero(tree.arity)
    sizes, words = tree.masks()
    starts = (sizes.cumsum() - sizes)[splits]
    headers = np.column_stack([tree.arity[splits], sizes[splits]]).ravel()
    sets = np.insert(words.view(np.int64), starts.repeat(2), headers)
    return sets, starts + 2 * np.arange(len(splits))


def _apply(
    df: DataFrame,
    features: str | list[str],
    vectors: Column | None,
    ensemble: Ensemble,
    link: str,
    thresholds: list[float],
) -> Column:
    spark = df.sparkSession
    assert spark._jvm is not None
    if vectors is None:
        vectors = as_vectors(*feature_column(df, features), features)
    scorer = jar.new_object(spark, "TreeScorer")
    sizes = len(ensemble.trees), ensemble.values[0].shape[1], ensemble.sums, ensemble.num_features
    scorer.read(_broadcast(spark, ensemble), *sizes, len(_strings(ensemble)))
    scorer.give(link, thresholds, describe_features(RowSpec(features)))
    types = spark._jvm.org.apache.spark.sql.types.DataTypes
    udf = scorer.asUdf(types.createArrayType(types.DoubleType, False)).withName("score_trees")
    return Column(udf.apply(spark._jvm.PythonUtils.toSeq([vectors._jc])))


def _broadcast(spark: SparkSession, ensemble: Ensemble) -> JavaObject:
    sc = spark.sparkContext
    if ensemble not in _sent or _sent[ensemble][0] is not sc:
        assert sc._gateway is not None and sc._jvm is not None
        flat, helper = flatten_trees(ensemble), jar.new_object(spark, "TreeScorer")
        words = sc._gateway.new_array(sc._jvm.long, len(flat))
        for start in range(0, len(flat), _WORDS_PER_CALL):
            helper.fill(words, start, flat[start : start + _WORDS_PER_CALL].tobytes())
        _sent[ensemble] = sc, sc._jsc.broadcast(words)
    return _sent[ensemble][1]
