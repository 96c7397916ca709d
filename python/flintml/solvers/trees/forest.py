"""Random forests, and single trees."""

from collections.abc import Sequence

import numpy as np

from flintml.comm.base import Communicator
from flintml.solvers.progress import Checkpoint, Convergence, Progress, no_progress
from flintml.solvers.trees import saplings
from flintml.solvers.trees.binned import BinnedRows
from flintml.solvers.trees.checkpoints import Reporter, inherit
from flintml.solvers.trees.load import RawRows
from flintml.solvers.trees.nursery import Nursery, Report
from flintml.solvers.trees.saplings import Sapling
from flintml.solvers.trees.settings import TreeSettings, TreesFit


def fit_forest(
    rows: RawRows,
    comm: Communicator,
    settings: TreeSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> TreesFit | None:
    """The objective is the leaves' mean impurity, over the rows that the trees drew."""
    edges, inherited = inherit(start)
    binned = BinnedRows(rows, comm, settings, settings.trees, edges)
    grown = grow(Nursery(binned, settings), settings, inherited, Reporter(progress, binned))
    return harvest(binned, settings, grown) if comm.rank == 0 else None


def grow(
    nursery: Nursery,
    settings: TreeSettings,
    inherited: Sequence[Sapling] = (),
    report: Report | None = None,
) -> list[Sapling]:
    grown: list[Sapling] = list(inherited)
    impurity, counted = 0.0, 0
    while len(grown) < settings.trees:
        end = min(len(grown) + nursery.binned.group, settings.trees)
        grown += nursery.grow(np.arange(len(grown), end))
        if report:
            impurity += sum(_impurity(nodes, settings) for nodes in grown[counted:])
            counted = len(grown)
            report(grown, float(impurity / counted))
    return grown


def harvest(binned: BinnedRows, settings: TreeSettings, grown: list[Sapling]) -> TreesFit:
    """There may be more trees than these settings ask for, and deeper ones."""
    grown = [saplings.top(nodes, settings.max_depth) for nodes in grown[: settings.trees]]
    objective = float(np.mean([_impurity(nodes, settings) for nodes in grown]))
    recipe, classes = binned.recipe(settings), binned.tally.classes or None
    trees = [saplings.to_tree(nodes, recipe) for nodes in grown]
    convergence = Convergence(len(trees), True, objective)
    return TreesFit(trees, np.ones(len(trees)), binned.width, classes, convergence)


def _impurity(nodes: Sapling, settings: TreeSettings) -> float:
    stats = nodes["stats"][nodes["right"] < 0]
    weights = stats.sum(axis=1) if settings.classifies else stats[:, 0]
    return weights @ saplings.impurities(stats, settings.impurity) / (weights.sum() or 1)
