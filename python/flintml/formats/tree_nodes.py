"""A tree as MLlib's table of nodes, and back."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flintml.compute.tree import Tree

_DOUBLES = pa.list_(pa.float64())
_SPLIT = pa.struct(
    {"featureIndex": pa.int32(), "leftCategoriesOrThreshold": _DOUBLES, "numCategories": pa.int32()}
)
NODE = pa.struct(
    {
        "id": pa.int32(),
        "prediction": pa.float64(),
        "impurity": pa.float64(),
        "impurityStats": _DOUBLES,
        "rawCount": pa.int64(),
        "gain": pa.float64(),
        "leftChild": pa.int32(),
        "rightChild": pa.int32(),
        "split": _SPLIT,
    }
)
_WITH_MISSING = pa.struct([*NODE, ("missingLeft", pa.bool_())])


def node_type(tree: Tree) -> pa.StructType:
    """MLlib's type of node, with one more field if the tree has learned where NaN goes."""
    return _WITH_MISSING if len(tree.missing_left) else NODE


def to_nodes(tree: Tree) -> pa.StructArray:
    """Convert a tree to MLlib's nodes."""
    ids, splits = np.arange(len(tree)), tree.feature >= 0
    continuous = splits & (tree.arity == 0)
    starts = tree.category_starts + np.append(0, continuous.cumsum())
    places = tree.category_starts[:-1][continuous]
    bounds = np.insert(tree.categories.astype(float), places, tree.threshold[continuous])
    arity = np.where(tree.arity, tree.arity, -1)
    split = _struct(_SPLIT, tree.feature, _lists(starts, bounds), arity)
    stats = _lists(np.arange(len(tree) + 1) * tree.stats.shape[1], tree.stats.ravel())
    measures = tree.prediction, tree.impurity, stats, tree.raw_count, tree.gain
    children = np.where(splits, ids + 1, -1), tree.right
    learned = [tree.missing_left] if len(tree.missing_left) else []
    return _struct(node_type(tree), ids, *measures, *children, split, *learned)


def from_nodes(nodes: pa.StructArray, num_features: int, stats: int) -> Tree:
    """Build a tree from nodes in any order. Raise ValueError unless scorers can trust it."""
    nodes = nodes.take(np.argsort(_numbers(nodes, "id")))
    ids, left = np.arange(len(nodes)), _numbers(nodes, "leftChild")
    splits = left != -1
    right = np.where(splits, _numbers(nodes, "rightChild"), -1).astype(np.int32)
    _require(_numbers(nodes, "id") == ids, "lacks a node, or has one twice")
    _require(left[splits] == ids[splits] + 1, "has a wrong left child")
    _require(right == _right_children(splits), "has a wrong right child")

    split = pc.struct_field(nodes, "split")
    feature = np.where(splits, _numbers(split, "featureIndex"), -1).astype(np.int32)
    _require(
        ~splits | ((feature >= 0) & (feature < num_features)), "splits on a feature that it lacks"
    )
    counts, weights = _runs(nodes, "impurityStats")
    _require(counts == stats, f"needs {stats} impurityStats in each node")
    recorded = nodes.type.get_field_index("rawCount") >= 0  # Spark 2 did not count rows.
    learned = nodes.type.get_field_index("missingLeft") >= 0
    return Tree(
        feature,
        right,
        **_read_splits(split, splits),
        gain=_numbers(nodes, "gain"),
        impurity=_numbers(nodes, "impurity"),
        prediction=_numbers(nodes, "prediction"),
        stats=weights.reshape(-1, stats),
        raw_count=_numbers(nodes, "rawCount") if recorded else np.full(len(nodes), -1),
        missing_left=_numbers(nodes, "missingLeft") if learned else np.empty(0, bool),
    )


def _read_splits(split: pa.StructArray, splits: np.ndarray) -> dict[str, np.ndarray]:
    declared = _numbers(split, "numCategories")
    counts, bounds = _runs(split, "leftCategoriesOrThreshold")
    continuous, categorical = splits & (declared == -1), splits & (declared > 0)
    _require(splits == (continuous | categorical), "has a wrong numCategories")
    _require(counts[continuous] == 1, "has a continuous split without exactly one threshold")
    owners = np.arange(len(splits)).repeat(counts)
    threshold = np.zeros(len(splits))
    threshold[continuous] = bounds[continuous[owners]]

    listed, owners = bounds[categorical[owners]], owners[categorical[owners]]
    known = (listed >= 0) & (listed < declared[owners]) & (listed == np.floor(listed))
    _require(known, "splits on a category that its feature lacks")
    _require((np.diff(listed) > 0) | (np.diff(owners) > 0), "has categories out of order")
    return {
        "threshold": threshold,
        "arity": declared * categorical,
        "category_starts": np.append(0, (counts * categorical).cumsum()).astype(np.int32),
        "categories": listed.astype(np.int32),
    }


def _right_children(splits: np.ndarray) -> np.ndarray:
    """Each split's right child in pre-order: the next node with as many unfinished subtrees."""
    unfinished = np.append(1, 1 + np.where(splits, 1, -1).cumsum())
    _require((unfinished[:-1] > 0) & (unfinished[-1] == 0), "is not one whole tree")
    order = np.argsort(unfinished[:-1], kind="stable")
    following = np.empty_like(order)
    following[order] = np.roll(order, -1)
    return np.where(splits, following, -1)


def _numbers(struct: pa.StructArray, name: str) -> np.ndarray:
    return _field(struct, name).to_numpy(zero_copy_only=False)


def _runs(struct: pa.StructArray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of a field's lists, and all their values."""
    lists = _field(struct, name)
    _require(lists.flatten().null_count == 0, f"has a null in {name}")
    return lists.value_lengths().to_numpy(), lists.flatten().to_numpy()


def _field(struct: pa.StructArray, name: str) -> pa.Array:
    named = pa.types.is_struct(struct.type) and struct.type.get_field_index(name) >= 0
    _require(named, f"has no {name}")
    field = pc.struct_field(struct, name)
    _require(field.null_count == 0, f"has a null in {name}")
    return field.cast((_SPLIT if _SPLIT.get_field_index(name) >= 0 else _WITH_MISSING)[name].type)


def _require(fine: np.ndarray | bool, complaint: str) -> None:
    if not np.all(fine):
        raise ValueError(f"a tree {complaint}")


def _lists(starts: np.ndarray, values: np.ndarray) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(starts, pa.int32()), pa.array(values, pa.float64()))


def _struct(kind: pa.StructType, *columns: np.ndarray | pa.Array) -> pa.StructArray:
    arrays = [pa.array(column, field.type) for column, field in zip(columns, kind, strict=True)]
    return pa.StructArray.from_arrays(arrays, fields=list(kind))
