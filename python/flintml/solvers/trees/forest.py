"""Random forests, and single trees."""

import numpy as np

from flintml.comm.base import Communicator
from flintml.solvers.progress import Checkpoint, Convergence, Progress, no_progress
from flintml.solvers.trees import saplings
from flintml.solvers.trees.load import RawRows
from flintml.solvers.trees.nursery import Nursery
from flintml.solvers.trees.settings import TreeSettings, TreesFit


def fit_forest(
    rows: RawRows,
    comm: Communicator,
    settings: TreeSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> TreesFit | None:
    """The objective is the leaves' mean impurity, over the rows that the trees drew."""
    nursery = Nursery(rows, comm, settings, start, side_by_side=settings.trees)
    grown = nursery.inherited
    impurities = [_impurity(nodes, settings) for nodes in grown]
    while len(grown) < settings.trees:
        end = min(len(grown) + nursery.group, settings.trees)
        grown += nursery.grow(np.arange(len(grown), end))
        impurities += [_impurity(nodes, settings) for nodes in grown[len(impurities) :]]
        nursery.report(progress, grown, float(np.mean(impurities)))
    convergence = Convergence(len(grown), True, float(np.mean(impurities)))
    return nursery.harvest(grown, np.ones(len(grown)), convergence)


def _impurity(nodes: saplings.Sapling, settings: TreeSettings) -> float:
    leaves = nodes[nodes["right"] < 0]
    weights = leaves["stats"].sum(axis=1) if settings.classifies else leaves["stats"][:, 0]
    return weights @ saplings.describe(leaves, settings.impurity)[1] / (weights.sum() or 1)
