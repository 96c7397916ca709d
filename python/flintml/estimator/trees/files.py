"""Writes MLlib's Parquet files of trees to the local disk."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flintml.compute.tree import Tree
from flintml.estimator.formats import open_writer
from flintml.formats.tree_nodes import NODE, to_nodes

_FILE = "part-00000.parquet"
_NODES = pa.schema({"treeID": pa.int32(), "nodeData": NODE})
# Spark 3.5 needs these names. Later versions write _1, _2 and _3, and read either.
_MEMBERS = pa.schema({"treeID": pa.int32(), "metadata": pa.string(), "weights": pa.float64()})


def write_tree(folder: Path, tree: Tree) -> None:
    _write(folder, pa.Table.from_struct_array(to_nodes(tree)))


def write_trees(folder: Path, trees: list[Tree]) -> None:
    with open_writer(folder / _FILE, _NODES) as writer:
        for number, tree in enumerate(trees):
            writer.write_table(
                pa.table([np.full(len(tree), number), to_nodes(tree)], schema=_NODES)
            )


def write_members(folder: Path, metadata: list[dict[str, Any]], weights: np.ndarray) -> None:
    columns = [range(len(weights)), list(map(json.dumps, metadata)), weights]
    _write(folder, pa.table(columns, schema=_MEMBERS))


def _write(folder: Path, table: pa.Table) -> None:
    with open_writer(folder / _FILE, table.schema) as writer:
        writer.write_table(table)
