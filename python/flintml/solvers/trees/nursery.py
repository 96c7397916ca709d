"""What forests and boosting share: binning the rows, growing trees on them, and checkpoints."""

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.grove import Tally
from flintml.errors import InvalidDataError
from flintml.solvers.progress import Checkpoint, Convergence, Progress
from flintml.solvers.trees import saplings
from flintml.solvers.trees.candidates import find_edges
from flintml.solvers.trees.grower import Grower
from flintml.solvers.trees.identity import make_ids
from flintml.solvers.trees.load import RawRows, Run
from flintml.solvers.trees.nodes import PATH_BITS, Nodes
from flintml.solvers.trees.planting import plant
from flintml.solvers.trees.recipe import CANDIDATE_SALT, Recipe, salts
from flintml.solvers.trees.saplings import Sapling
from flintml.solvers.trees.settings import TreeSettings, TreesFit
from flintml.solvers.trees.units import caveat, first_tally

# Bins are stored densely if that takes at most this many for each stored value. Each of those
# takes five bytes in CSR, and several times as long to read.
_DENSE_BINS_PER_VALUE = 8
_ROW_SCALAR_BYTES = 24
# Trees grow side by side, to share their collectives, as far as these allow.
_MAX_GROUP, _MAX_ENTRIES = 10, 1 << 22
# A checkpoint holds all trees so far. It is made only after this growth, or the work would square.
_CHECKPOINT_GROWTH = 1.05


class Nursery:
    """It takes over the rows, and keeps only their bins. ``inherited`` are a checkpoint's trees.

    Of the trees that could grow ``side_by_side``, a ``group`` may.
    """

    def __init__(
        self,
        rows: RawRows,
        comm: Communicator,
        settings: TreeSettings,
        start: Checkpoint | None,
        side_by_side: int,
    ) -> None:
        self._comm, self._device, self._saved = comm, rows.device, 0
        own = np.sum([_weigh(run) for run in rows.runs()], axis=0)
        sums = comm.allreduce(np.array([rows.count, sum(rows.stored), *own]))
        everyone, stored, count, self.weight, self.held_out_weight = sums.tolist()
        affordable = max(1, _MAX_ENTRIES // (int(everyone) // comm.size))
        self.group = min(side_by_side, affordable, _MAX_GROUP)
        bins = _bin_limit(int(count), rows.arities, settings)
        self.tally = first_tally(rows, comm, self.weight + self.held_out_weight, settings)
        self._caveat = caveat(rows, self.tally, comm)
        work = int(comm.allreduce(np.array(rows.device.memory.work), "min"))

        make_ids(rows.ids, comm, rows.device.memory)
        self.inherited: list[Sapling] = []
        if start is None:
            salt = salts(settings.seed, [CANDIDATE_SALT])[0]
            edges = find_edges(rows, int(count), salt, comm, bins, self.tally.weight_unit)
        else:
            edges, self.inherited = saplings.decode(start.state)
        sparse = everyone * rows.width > _DENSE_BINS_PER_VALUE * stored
        self.grove = plant(rows, edges, sparse, self.group)
        self.grove.aim(self.tally)

        size = edges.dtype.itemsize
        row_bytes = _ROW_SCALAR_BYTES + (
            (4 + size) * stored / everyone if sparse else size * rows.width
        )
        zero_bins = edges.zeros if sparse else None
        self._recipe = Recipe(
            settings, edges, rows.arities, bins, self.weight, int(row_bytes), zero_bins, work
        )

    def aim(self, tally: Tally) -> None:
        self.tally = tally
        self.grove.aim(tally)

    def grow(self, trees: np.ndarray) -> list[Sapling]:
        """The trees with these numbers, side by side."""
        spans, totals = self.grove.draw(self._recipe.draw(trees))
        roots = Nodes(trees << PATH_BITS | 1, self._comm.allreduce(totals), spans)
        found = Grower(self.grove, self._device, self._comm, self._recipe, self.tally).grow(roots)
        grown = []
        for tree, root, totals in zip(trees, roots.ids, roots.totals, strict=True):
            nodes = saplings.assemble(
                root, totals, found[found.ids >> PATH_BITS == tree], self.tally
            )
            if not self.tally.classes:
                saplings.set_sums(nodes, self._comm.allreduce(self.send_rows_down(nodes, tree)))
            grown.append(nodes)
        return grown

    def send_rows_down(self, nodes: Sapling, tree: int) -> np.ndarray:
        rules, right = (np.ascontiguousarray(nodes[field]) for field in ("rule", "right"))
        return self.grove.sum_leaves(rules, right, self._recipe.draw(np.array([tree])))

    def report(self, progress: Progress, grown: list[Sapling], objective: float) -> None:
        state = None
        if self._comm.rank == 0 and len(grown) >= _CHECKPOINT_GROWTH * self._saved:
            state, self._saved = saplings.encode(self._recipe.edges, grown), len(grown)
        progress(len(grown), objective, state)

    def harvest(
        self, grown: list[Sapling], weights: np.ndarray, convergence: Convergence
    ) -> TreesFit | None:
        if self._comm.rank != 0:
            return None
        trees = [saplings.to_tree(nodes, self._recipe) for nodes in grown]
        width = len(self._recipe.arities)
        return TreesFit(
            trees, weights, width, self.tally.classes or None, convergence, self._caveat
        )


def _weigh(run: Run) -> tuple[float, float, float]:
    """How many rows train, their weight, and that of the others."""
    training = run.training
    return float(np.count_nonzero(training)), training.sum(), float(run.weights @ run.held_out)


def _bin_limit(count: int, arities: np.ndarray, settings: TreeSettings) -> int:
    if count == 0:
        raise InvalidDataError(
            "validationIndicatorCol is true in every row, which leaves none to train on."
        )
    if (arity := int(arities.max())) > settings.max_bins:
        raise InvalidDataError(
            f"Feature {arities.argmax()} has {arity} categories, which is more than "
            f"maxBins={settings.max_bins}. Raise maxBins, or leave that feature out."
        )
    return min(settings.max_bins, count)
