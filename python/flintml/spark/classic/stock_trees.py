"""Builds MLlib's own trees in the driver's JVM, which needs no jar and no shared disk.

Nodes cross as JSON, since py4j would take a call for each, and MLlib's loader joins them up.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from flintml.formats.tree_nodes import to_nodes
from flintml.predictors.ensemble import Ensemble

if TYPE_CHECKING:  # pyspark-client has neither.
    from py4j.java_gateway import JavaObject
    from pyspark import SparkContext

_LOADER = "org.apache.spark.ml.tree.DecisionTreeModelReadWrite"
_NODES_PER_CALL = 1 << 15

_built: weakref.WeakKeyDictionary[Ensemble, tuple[SparkContext, list[JavaObject]]] = (
    weakref.WeakKeyDictionary()
)


def root_nodes(ensemble: Ensemble, impurity: str) -> list[JavaObject]:
    sc = SparkSession.active().sparkContext
    if ensemble not in _built or _built[ensemble][0] is not sc:
        _built[ensemble] = sc, _build(sc, ensemble, impurity)
    return _built[ensemble][1]


def member_models(
    class_name: str, uids: list[str], roots: list[JavaObject], sizes: list[int]
) -> JavaObject:
    """An array of the stock models of an ensemble's trees."""
    make = getattr(SparkSession.active()._jvm, class_name)
    pairs = zip(uids, roots, strict=True)
    return java_array(class_name, (make(uid, root, *sizes) for uid, root in pairs))


def java_array(kind: str, items: Iterable[Any]) -> JavaObject:
    """``kind`` names a class or a primitive type."""
    sc, items = SparkSession.active().sparkContext, list(items)
    assert sc._gateway is not None
    array = sc._gateway.new_array(getattr(sc._jvm, kind), len(items))
    for index, item in enumerate(items):
        array[index] = item
    return array


def _build(sc: SparkContext, ensemble: Ensemble, impurity: str) -> list[JavaObject]:
    assert sc._jvm is not None and sc._gateway is not None
    jackson = sc._jvm.com.fasterxml.jackson
    mapper = jackson.databind.ObjectMapper().registerModule(
        jackson.module.scala.DefaultScalaModule()
    )
    loader = getattr(getattr(sc._jvm, _LOADER + "$"), "MODULE$")
    node_class, copy = getattr(sc._jvm, _LOADER + "$NodeData"), sc._jvm.System.arraycopy
    reader = mapper.readerFor(sc._gateway.new_array(node_class, 0).getClass())
    roots = []
    for tree in ensemble.trees:
        nodes, array = to_nodes(tree), sc._gateway.new_array(node_class, len(tree))
        for start in range(0, len(tree), _NODES_PER_CALL):
            piece = nodes[start : start + _NODES_PER_CALL]
            text = _json(pa.ListArray.from_arrays([0, len(piece)], piece))[0].as_py()
            copy(reader.readValue(text), 0, array, start, len(piece))
        roots.append(loader.buildTreeFromNodes(array, impurity))
    return roots


def _json(array: pa.Array) -> pa.Array:
    """The text of each element."""
    if pa.types.is_struct(array.type):
        fields = zip(array.type, array.flatten(), strict=True)
        members = [_join(f'"{field.name}":', _json(values)) for field, values in fields]
        return _join("{", pc.binary_join_element_wise(*members, ","), "}")
    if pa.types.is_list(array.type):
        starts = pc.subtract(array.offsets, array.offsets[0])
        texts = pa.ListArray.from_arrays(starts, _json(array.flatten()))
        return _join("[", pc.binary_join(texts, ","), "]")
    text = array.cast(pa.string())
    if pa.types.is_integer(array.type):
        return text
    # Only in quotes can a number be -0, NaN or infinite.
    text = pc.replace_substring(pc.replace_substring(text, "nan", "NaN"), "inf", "Infinity")
    return _join('"', text, '"')


def _join(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
