"""Grows whole trees on binned rows, for forests and for boosting."""

from collections.abc import Callable

import numpy as np

from flintml.compute.grove import BIAS, Tally
from flintml.compute.shard import Sums
from flintml.solvers.trees import saplings
from flintml.solvers.trees.binned import BinnedRows
from flintml.solvers.trees.grower import Grower
from flintml.solvers.trees.nodes import PATH_BITS, Nodes
from flintml.solvers.trees.saplings import Sapling
from flintml.solvers.trees.settings import TreeSettings

# Called with the trees so far, and their objective.
Report = Callable[[list[Sapling], float], None]


class Nursery:
    """It starts from the labels, whatever grew on these rows before."""

    def __init__(self, binned: BinnedRows, settings: TreeSettings) -> None:
        self.binned, self._recipe = binned, binned.recipe(settings)
        self._grove, self._comm = binned.grove, binned.comm
        self._grove.restart()
        self.aim(binned.tally)

    def aim(self, tally: Tally) -> None:
        self.tally = tally
        self._grove.aim(tally)

    def grow(self, trees: np.ndarray) -> list[Sapling]:
        """The trees with these numbers, side by side."""
        spans, totals = self._grove.draw(self._recipe.draw(trees))
        roots = Nodes(trees << PATH_BITS | 1, self._comm.allreduce(totals), spans)
        grower = Grower(self._grove, self.binned.device, self._comm, self._recipe, self.tally)
        found, grown = grower.grow(roots), []
        for tree, root, totals in zip(trees, roots.ids, roots.totals, strict=True):
            nodes = saplings.assemble(
                root, totals, found[found.ids >> PATH_BITS == tree], self.tally
            )
            if not self.tally.classes:
                saplings.set_sums(nodes, self._sum_leaves(nodes, tree))
            grown.append(nodes)
        return grown

    def send_rows_down(self, nodes: Sapling, tree: int) -> Sums:
        rules, right = (np.ascontiguousarray(nodes[field]) for field in ("rule", "right"))
        return self._grove.find_leaves(rules, right, self._recipe.draw(np.array([tree])))

    def _sum_leaves(self, nodes: Sapling, tree: int) -> np.ndarray:
        """Nodes × (Σw, Σw·t, Σw·t²), with the same bits in whatever order the rows are added.

        Each is summed in two words of fixed point, about the largest of its terms.
        """
        peaks = self._comm.allreduce(self.send_rows_down(nodes, tree), "max")
        bits = min(63 - int(nodes["count"][0]).bit_length(), 50)  # that a row may fill in a word
        scales = np.ldexp(1.0, np.minimum(bits + BIAS - 1 - peaks, BIAS))
        words = self._comm.allreduce(self._grove.sum_leaves(scales, 2.0**bits))
        return (words[:, 0] + words[:, 1] / 2.0**bits) / scales
