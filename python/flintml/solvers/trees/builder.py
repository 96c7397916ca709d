"""Grows whole trees on binned rows, for forests and for boosting."""

from collections.abc import Callable

import numpy as np

from flintml.compute.binned_shard import BIAS, HistogramLayout
from flintml.compute.shard import Sums
from flintml.solvers.trees import binned_tree, costs
from flintml.solvers.trees.binned import BinnedRows
from flintml.solvers.trees.binned_tree import BinnedTree
from flintml.solvers.trees.grower import TreeGrower
from flintml.solvers.trees.nodes import PATH_BITS, Nodes
from flintml.solvers.trees.settings import TreeSettings

# Called with the trees so far, and their objective.
Report = Callable[[list[BinnedTree], float], None]


class TreeBuilder:
    """Grows whole trees on binned rows, and sums their leaves exactly.

    It starts from the labels, whatever grew on these rows before.
    """

    def __init__(self, binned: BinnedRows, settings: TreeSettings) -> None:
        self.binned = binned
        self._context = binned.context(settings)
        self._shard, self._comm = binned.shard, binned.comm
        self._trees = self._nodes = 0  # grown so far
        self._shard.restart()
        self.set_targets(binned.layout)

    def set_targets(self, layout: HistogramLayout) -> None:
        self.layout = layout
        self._shard.set_targets(layout)

    def grow(self, trees: np.ndarray) -> list[BinnedTree]:
        """Grow the trees with these numbers, side by side."""
        spans, totals = self._shard.bag_rows(self._context.bagging(trees))
        roots = Nodes(trees << PATH_BITS | 1, self._comm.allreduce(totals), spans)
        grower = TreeGrower(self._shard, self.binned.device, self._comm, self._context, self.layout)
        found = grower.grow(roots)
        grown = []
        for tree, root, totals in zip(trees, roots.ids, roots.totals, strict=True):
            nodes = binned_tree.assemble(
                root, totals, found[found.ids >> PATH_BITS == tree], self.layout
            )
            if not self.layout.classes:
                binned_tree.set_sums(nodes, self._sum_leaves(nodes, tree))
            grown.append(nodes)
        self._require_room(grown, int(trees[-1]))
        return grown

    def send_rows_down(self, nodes: BinnedTree, tree: int) -> Sums:
        """Find each row's leaf in a tree. Return what ``BinnedShard.find_leaves`` does."""
        rules, right = (np.ascontiguousarray(nodes[field]) for field in ("rule", "right"))
        return self._shard.find_leaves(rules, right, self._context.bagging(np.array([tree])))

    def _require_room(self, grown: list[BinnedTree], last: int) -> None:
        """Refuse a model whose other trees, if they are like those so far, would not fit."""
        self._trees += len(grown)
        self._nodes += sum(map(len, grown))
        settings = self._context.settings
        trees = last + 1 if settings.stops_early else settings.trees
        nodes = self._nodes * trees // self._trees
        size = costs.trees_size(
            settings, trees, nodes, self.layout.classes, self._context.rule_size
        )
        self.binned.device.memory.require_model(size)

    def _sum_leaves(self, nodes: BinnedTree, tree: int) -> np.ndarray:
        """Nodes × (Σw, Σw·t, Σw·t²), with the same bits in whatever order the rows are added.

        Each is summed in two words of fixed point, about the largest of its terms.
        """
        peaks = self._comm.allreduce(self.send_rows_down(nodes, tree), "max")
        bits = min(63 - int(nodes["count"][0]).bit_length(), 50)  # that a row may fill in a word
        scales = np.ldexp(1.0, np.minimum(bits + BIAS - 1 - peaks, BIAS))
        words = self._comm.allreduce(self._shard.sum_leaves(scales, 2.0**bits))
        return (words[:, 0] + words[:, 1] / 2.0**bits) / scales
