"""Reads and writes MLlib's Parquet files of trees."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flintml.compute.tree import Tree
from flintml.formats.metadata import file_errors, saved_count
from flintml.formats.parquet import Fetch, read_parts
from flintml.formats.parquet_writer import PART_FILE, write_file
from flintml.formats.tree_nodes import NODE, from_nodes, node_type, to_nodes

_NODES = pa.schema({"treeID": pa.int32(), "nodeData": NODE})
# Spark 3.5 needs these names. Later versions write _1, _2 and _3, and read either.
_MEMBERS = pa.schema({"treeID": pa.int32(), "metadata": pa.string(), "weights": pa.float64()})


def write_tree(folder: Path, tree: Tree) -> None:
    """Write the data folder of a decision tree."""
    table = pa.Table.from_struct_array(to_nodes(tree))
    write_file(folder / PART_FILE, table.schema, [table])


def write_trees(folder: Path, trees: list[Tree]) -> None:
    """Write the data folder of an ensemble."""
    schema = _NODES.set(1, pa.field("nodeData", node_type(trees[0])))
    tables = (
        pa.table([np.full(len(tree), number), to_nodes(tree)], schema=schema)
        for number, tree in enumerate(trees)
    )
    write_file(folder / PART_FILE, schema, tables)


def write_members(folder: Path, metadata: list[dict[str, Any]], weights: np.ndarray) -> None:
    """Write an ensemble's table of each tree's metadata and weight."""
    columns = [range(len(weights)), list(map(json.dumps, metadata)), weights]
    write_file(folder / PART_FILE, _MEMBERS, [pa.table(columns, schema=_MEMBERS)])


def read_model(
    fetch: Fetch, metadata: dict[str, Any], *, votes: bool, single: bool
) -> tuple[list[Tree], np.ndarray, int]:
    """The trees, their weights and the number of features. With ``votes``, nodes weigh classes."""
    num_features = saved_count(metadata, "numFeatures")
    stats = saved_count(metadata, "numClasses") if votes else 3
    if single:
        return [_read_tree(fetch("data"), num_features, stats)], np.ones(1), num_features
    count = saved_count(metadata, "numTrees")
    trees = read_trees(fetch("data"), count, num_features, stats)
    return trees, _read_weights(fetch("treesMetadata"), count), num_features


def _read_tree(folder: Path, num_features: int, stats: int) -> Tree:
    with _reading(folder) as table:
        columns = [column.combine_chunks() for column in table.columns]
        return from_nodes(
            pa.StructArray.from_arrays(columns, table.column_names), num_features, stats
        )


def read_trees(folder: Path, count: int, num_features: int, stats: int) -> list[Tree]:
    """Read the data folder of an ensemble, whose nodes each have so many ``stats``."""
    with _reading(folder) as table:
        order, starts = _by_tree(table["treeID"], count)
        # The whole forest is joined into one array only if its trees' rows are mixed.
        nodes, trees = table["nodeData"], np.split(order, starts[1:])
        if any(rows[-1] - rows[0] >= len(rows) for rows in trees):
            nodes = pa.chunked_array([nodes.combine_chunks()])
        spans = ((nodes[rows[0] : rows[-1] + 1], rows - rows[0]) for rows in trees)
        return [
            from_nodes(span.take(rows).combine_chunks(), num_features, stats)
            for span, rows in spans
        ]


def _read_weights(folder: Path, count: int) -> np.ndarray:
    with _reading(folder, lambda column: column not in ("metadata", "_2")) as table:
        ids, weights = table.columns
        order, _ = _by_tree(ids, count)
        weights = weights.cast(pa.float64()).to_numpy()[order]
        if len(weights) != count or not np.isfinite(weights).all():
            raise ValueError("each tree needs one finite weight")
        return weights


def _by_tree(ids: pa.ChunkedArray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts rows by their tree, and where each tree then starts."""
    order = np.argsort(ids.to_numpy(), kind="stable")
    found, starts = np.unique(ids.to_numpy()[order], return_index=True)
    if len(found) != count or (found != np.arange(count)).any():
        raise ValueError(f"it does not hold the trees 0 to {count - 1}, as numTrees says")
    return order, starts


@contextlib.contextmanager
def _reading(folder: Path, wanted: Callable[[str], bool] = bool) -> Iterator[pa.Table]:
    with file_errors(folder, pa.ArrowException):
        yield pa.concat_tables(read_parts(folder, wanted))
