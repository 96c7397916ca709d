"""The state from which a later attempt goes on: the trees so far, and the bins' edges."""

import io

import numpy as np

from flintml.compute.cpu.trees.binning import BinEdges
from flintml.solvers.base import Checkpoint, Progress
from flintml.solvers.trees.binned import BinnedRows
from flintml.solvers.trees.binned_tree import BinnedTree

# A checkpoint holds all trees so far. It is made only after this growth, or the work would square.
_GROWTH = 1.05


class TreeReporter:
    """Reports the trees so far to ``progress``, now and then with a checkpoint of them."""

    def __init__(self, progress: Progress, binned: BinnedRows, per_iteration: int = 1) -> None:
        self._progress = progress
        self._binned = binned
        self._per_iteration = per_iteration
        self._saved = 0

    def __call__(self, grown: list[BinnedTree], objective: float) -> None:
        state = None
        if self._binned.comm.rank == 0 and len(grown) >= _GROWTH * self._saved:
            state, self._saved = _encode(self._binned.edges, grown), len(grown)
        self._progress(len(grown) // self._per_iteration, objective, state)


def restore_trees(start: Checkpoint | None) -> tuple[BinEdges | None, list[BinnedTree]]:
    """Read the bin edges and the trees from a checkpoint, if there is one."""
    if start is None:
        return None, []
    buffer = io.BytesIO(start.state.tobytes())
    thresholds, starts, nodes = (np.load(buffer, allow_pickle=False) for _ in range(3))
    return BinEdges(thresholds, starts), np.split(nodes, np.flatnonzero(nodes["depth"] == 0)[1:])


def _encode(edges: BinEdges, trees: list[BinnedTree]) -> np.ndarray:
    buffer = io.BytesIO()
    # As bytes, since NumPy would compare the fields of every tree.
    nodes = np.frombuffer(b"".join(tree.tobytes() for tree in trees), trees[0].dtype)
    for array in (edges.thresholds, edges.starts, nodes):
        np.save(buffer, array)
    return np.frombuffer(buffer.getbuffer(), np.uint8)
