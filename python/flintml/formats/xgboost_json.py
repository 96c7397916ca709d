"""Writes trees as the JSON model that XGBoost loads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flintml.compute.tree import Tree

_NO_PARENT = 2**31 - 1
_LARGEST = 3e38  # A little short of float32's, since shap steps beyond a threshold.
# By objective: the prediction whose margin is 0, and the section of the file that has its params.
_OBJECTIVES = {
    "binary:logistic": (0.5, "reg_loss_param"),
    "multi:softprob": (0, "softmax_multiclass_param"),
    "reg:squarederror": (0, "reg_loss_param"),
    "reg:absoluteerror": (0, None),
    "reg:pseudohubererror": (0, "pseudo_huber_param"),
    "reg:quantileerror": (0, "quantile_loss_param"),
    "reg:logistic": (0.5, "reg_loss_param"),
    "count:poisson": (1, "poisson_regression_param"),
    "reg:gamma": (1, "reg_loss_param"),
    "reg:tweedie": (1, "tweedie_regression_param"),
}
_SECTION_PARAMS = {
    "reg_loss_param": "scale_pos_weight",
    "softmax_multiclass_param": "num_class",
    "pseudo_huber_param": "huber_slope",
    "quantile_loss_param": "quantile_alpha",
    "poisson_regression_param": "max_delta_step",
    "tweedie_regression_param": "tweedie_variance_power",
}


def encode_model(
    trees: Sequence[Tree],
    values: Sequence[np.ndarray],
    objective: str,
    params: Mapping[str, float],
    types: Sequence[str],
    names: Sequence[str],
    categories: Mapping[int, Sequence[str]],
) -> bytearray:
    """Encode trees whose margins start at 0, and that take turns among ``params["num_class"]``.

    ``params`` has those of the objective. ``types`` has "c" or "q" for each feature.
    ``categories`` has the ASCII names of all categorical features' values, or is empty.
    """
    margins = int(params["num_class"])
    neutral, section = _OBJECTIVES[objective]
    described: dict[str, Any] = {"name": objective}
    if section:
        described[section] = {_SECTION_PARAMS[section]: str(params[_SECTION_PARAMS[section]])}
    pairs = enumerate(zip(trees, values, strict=True))
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, margins)),
        "tree_info": [number % margins for number in range(len(trees))],
        "trees": [{"id": number, **_encode_tree(*pair, len(types))} for number, pair in pairs],
    }
    if categories:
        model["cats"] = _encode_categories([categories.get(n, ()) for n in range(len(types))])
    learner = {
        "attributes": {},
        "feature_names": list(names),
        "feature_types": list(types) if "c" in types else [],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": str(neutral),
            "boost_from_average": "0",
            "num_class": str(margins if margins > 1 else 0),
            "num_feature": str(len(types)),
            "num_target": "1",
        },
        "objective": described,
    }
    return bytearray(json.dumps({"learner": learner, "version": [2, 1, 0]}), "ascii")


def beyond_float32(tree: Tree) -> np.ndarray:
    """The features with a threshold between two values that XGBoost rounds to the same."""
    cuts = tree.threshold
    with np.errstate(over="ignore"):
        alike = cuts.astype(np.float32) == np.nextafter(cuts, np.inf).astype(np.float32)
    return tree.feature[alike & (np.abs(cuts) > 1e-300) & np.isfinite(cuts)]


def _encode_categories(features: list[Sequence[str]]) -> dict[str, Any]:
    """With these names, XGBoost 3.1 and later recode a frame's own categories to the model's."""
    return {
        "enc": [
            {
                "offsets": np.cumsum([0, *map(len, own)]).tolist() if own else [],
                "values": list("".join(own).encode("ascii")),
            }
            for own in features
        ],
        "feature_segments": np.cumsum([0, *map(len, features)]).tolist(),
        "sorted_idx": [n for own in features for n in sorted(range(len(own)), key=own.__getitem__)],
    }


def _encode_tree(tree: Tree, values: np.ndarray, num_features: int) -> dict[str, Any]:
    """XGBoost needs siblings side by side, and sends left what is no category of a node.

    So a categorical node's missing values must go left too, which may swap its children.
    """
    inner, count = np.flatnonzero(tree.feature >= 0), len(tree)
    categorical = tree.arity > 0
    swapped = (categorical & ~tree.missing_left)[inner]
    ids, lefts, parents = np.zeros(count, int), np.full(count, -1), np.full(count, _NO_PARENT)
    lefts[inner] = 1 + 2 * np.arange(len(inner))
    ids[inner + 1], ids[tree.right[inner]] = lefts[inner] + swapped, lefts[inner] + ~swapped
    parents[inner + 1] = parents[tree.right[inner]] = ids[inner]
    order = np.argsort(ids)

    with np.errstate(over="ignore"):  # It goes left if its float32 is below the condition.
        below = np.nextafter(tree.threshold.astype(np.float32), np.float32(np.inf))
    conditions = np.where(lefts < 0, values[:, 0], np.clip(below, -_LARGEST, _LARGEST))
    nodes = order[categorical[order]]
    going_right = []
    for node in nodes:
        own = tree.categories[tree.category_starts[node] : tree.category_starts[node + 1]]
        others = np.setdiff1d(np.arange(tree.arity[node]), own)
        going_right.append((others if tree.missing_left[node] else own).tolist())
    sizes = np.array(list(map(len, going_right)), int)
    by_node = {
        "base_weights": values[:, 0],
        "default_left": 1 * (tree.missing_left | categorical),
        "left_children": lefts,
        "right_children": np.where(lefts < 0, -1, lefts + 1),
        "parents": parents,
        "loss_changes": np.maximum(tree.gain, 0.0),
        "split_conditions": conditions,
        "split_indices": np.maximum(tree.feature, 0),
        "split_type": 1 * categorical,
        "sum_hessian": tree.stats[:, 0],
    }
    shape = {
        "num_deleted": 0,
        "num_feature": num_features,
        "num_nodes": count,
        "size_leaf_vector": 1,
    }
    return {
        **{name: array[order].tolist() for name, array in by_node.items()},
        "categories": [category for own in going_right for category in own],
        "categories_nodes": ids[nodes].tolist(),
        "categories_segments": (sizes.cumsum() - sizes).tolist(),
        "categories_sizes": sizes.tolist(),
        "tree_param": {name: str(value) for name, value in shape.items()},
    }
