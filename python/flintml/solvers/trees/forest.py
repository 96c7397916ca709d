"""Random forests, and single trees."""

from collections.abc import Sequence

import numpy as np

from flintml.comm.base import Communicator
from flintml.predictors.trees import TreePredictor
from flintml.solvers.base import Checkpoint, Convergence, FitResult, Progress, no_progress
from flintml.solvers.trees import binned_tree
from flintml.solvers.trees.binned import BinnedRows
from flintml.solvers.trees.binned_tree import BinnedTree
from flintml.solvers.trees.builder import Report, TreeBuilder
from flintml.solvers.trees.checkpoints import TreeReporter, restore_trees
from flintml.solvers.trees.load import RawRows
from flintml.solvers.trees.settings import TreeSettings


def fit_forest(
    rows: RawRows,
    comm: Communicator,
    settings: TreeSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> FitResult[TreePredictor] | None:
    """Fit a random forest or one tree to all ranks' rows. Only rank 0 returns it.

    The objective is the leaves' mean impurity, over the rows that the trees drew.
    """
    edges, restored = restore_trees(start)
    binned = BinnedRows(rows, comm, settings, settings.trees, edges)
    grown = grow(TreeBuilder(binned, settings), settings, restored, TreeReporter(progress, binned))
    return to_result(binned, settings, grown) if comm.rank == 0 else None


def grow(
    builder: TreeBuilder,
    settings: TreeSettings,
    restored: Sequence[BinnedTree] = (),
    report: Report | None = None,
) -> list[BinnedTree]:
    """Grow the trees that are not yet ``restored``, a group at a time, and return all."""
    grown: list[BinnedTree] = list(restored)
    impurity, counted = 0.0, 0
    while len(grown) < settings.trees:
        end = min(len(grown) + builder.binned.group, settings.trees)
        grown += builder.grow(np.arange(len(grown), end))
        if report:
            impurity += sum(_impurity(nodes, settings) for nodes in grown[counted:])
            counted = len(grown)
            report(grown, float(impurity / counted))
    return grown


def to_result(
    binned: BinnedRows, settings: TreeSettings, grown: list[BinnedTree]
) -> FitResult[TreePredictor]:
    """Make the model of these settings, from trees that may be more and deeper than that."""
    grown = [binned_tree.top(nodes, settings.max_depth) for nodes in grown[: settings.trees]]
    objective = float(np.mean([_impurity(nodes, settings) for nodes in grown]))
    context = binned.context(settings)
    trees = [binned_tree.to_tree(nodes, context) for nodes in grown]
    convergence = Convergence(len(trees), True, objective)
    predictor = settings.predictor_class.of(trees, np.ones(len(trees)), binned.num_features)
    return FitResult(predictor, convergence)


def _impurity(nodes: BinnedTree, settings: TreeSettings) -> float:
    stats = nodes["stats"][nodes["right"] < 0]
    weights = stats.sum(axis=1) if settings.classifies else stats[:, 0]
    return weights @ binned_tree.impurities(stats, settings.impurity) / (weights.sum() or 1)
