"""Estimates of a fit's memory, and of whether it has enough work for a GPU.

How large trees become is known only as they grow, so a rank asks again at each stage.
"""

from flintml.compute import gain
from flintml.compute.binned_shard import MASK
from flintml.compute.block import Block
from flintml.compute.memory import ModelSize
from flintml.solvers.trees.settings import TreeSettings

# Peak bytes for a feature's thresholds and counts, and for the Python objects of one tree.
_FEATURE_BYTES, _TREE_BYTES = 88, 8192
# A node is held as it grew, in the model, and twice while a checkpoint is encoded.
_NODE_COPIES, _NODE_SCALARS = 4, 5
_HISTOGRAM_COPIES = 4
# With fewer levels in all, growing takes a core less time than receiving the rows.
_MIN_GPU_LEVELS = 16


def least_size(settings: TreeSettings, num_features: int) -> ModelSize:
    """The larger need of the features and of trees that never split. It takes no rows to know."""
    features = ModelSize(
        num_features * _FEATURE_BYTES,
        f"Binning {num_features:,} features",
        "Use fewer features, such as a lower numFeatures in HashingTF or FeatureHasher",
    )
    trees = 1 if settings.stops_early else settings.trees
    stumps = trees_size(settings, trees, trees, settings.num_classes or 0, MASK)
    return max(features, stumps, key=lambda need: need.size + need.on_rank_0)


def trees_size(
    settings: TreeSettings, trees: int, nodes: int, classes: int, rule_size: int
) -> ModelSize:
    """Estimate the memory of ``trees`` that have ``nodes`` between them."""
    node_bytes = 8 * _NODE_COPIES * (_NODE_SCALARS + (classes or 3) + rule_size)
    half = (trees * _TREE_BYTES + nodes * node_bytes) // 2
    return ModelSize(
        half,
        f"A model of {trees:,} tree(s){_with_classes(classes)}",
        f"Lower {settings.count_param + ' or ' if trees > 1 else ''}{settings.depth_param}"
        f"{_or_merge(classes)}",
        on_rank_0=half,  # Only it makes checkpoints, and sends the model.
    )


def histograms_size(
    settings: TreeSettings, node_bytes: int, waiting: int, classes: int
) -> ModelSize:
    """Estimate the memory to split one node, while ``waiting`` others keep their histograms."""
    return ModelSize(
        node_bytes * (_HISTOGRAM_COPIES + waiting),
        f"Splitting a node{_with_classes(classes)}",
        f"Lower {settings.bins_param}, or use fewer features{_or_merge(classes)}",
    )


def prefers_cpu(blocks: list[Block], settings: TreeSettings) -> str | None:
    """Say why CPUs suit this fit better, or return None to ask for the GPU."""
    if settings.trees * settings.max_depth < _MIN_GPU_LEVELS:
        return f"Trees with fewer than {_MIN_GPU_LEVELS} levels in all do not repay a GPU."
    return gain.if_small(blocks)


def _with_classes(classes: int) -> str:
    return f" with {classes:,} classes" if classes else ""


def _or_merge(classes: int) -> str:
    return ", or merge rare classes" if classes > 2 else ""
