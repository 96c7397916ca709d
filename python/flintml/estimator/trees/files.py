"""MLlib's Parquet files of trees, on the local disk."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from flintml.compute.tree import Tree
from flintml.estimator.formats import open_writer, read_parts
from flintml.estimator.metadata import blaming
from flintml.estimator.trees.nodes import NODE, from_nodes, to_nodes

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


def read_tree(folder: Path, width: int, stats: int) -> Tree:
    with _reading(folder) as table:
        columns = [column.combine_chunks() for column in table.columns]
        return from_nodes(pa.StructArray.from_arrays(columns, table.column_names), width, stats)


def read_trees(folder: Path, count: int, width: int, stats: int) -> list[Tree]:
    with _reading(folder) as table:
        order, starts = _by_tree(table["treeID"], count)
        # The whole forest is joined into one array only if its trees' rows are mixed.
        nodes, trees = table["nodeData"], np.split(order, starts[1:])
        if any(rows[-1] - rows[0] >= len(rows) for rows in trees):
            nodes = pa.chunked_array([nodes.combine_chunks()])
        spans = ((nodes[rows[0] : rows[-1] + 1], rows - rows[0]) for rows in trees)
        return [from_nodes(span.take(rows).combine_chunks(), width, stats) for span, rows in spans]


def read_weights(folder: Path, count: int) -> np.ndarray:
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
    with blaming(folder, pa.ArrowException):
        yield pa.concat_tables(read_parts(folder, wanted))
