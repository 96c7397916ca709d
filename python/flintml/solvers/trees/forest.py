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
from flintml.solvers.trees.checkpoints import Reporter, inherit
from flintml.solvers.trees.load import RawRows
from flintml.solvers.trees.settings import TreeSettings


def fit_forest(
    rows: RawRows,
    comm: Communicator,
    settings: TreeSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> FitResult[TreePredictor] | None:
    """The objective is the leaves' mean impurity, over the rows that the trees drew."""
    edges, inherited = inherit(start)
    binned = BinnedRows(rows, comm, settings, settings.trees, edges)
    grown = grow(TreeBuilder(binned, settings), settings, inherited, Reporter(progress, binned))
    return to_result(binned, settings, grown) if comm.rank == 0 else None


def grow(
    nursery: TreeBuilder,
    settings: TreeSettings,
    inherited: Sequence[BinnedTree] = (),
    report: Report | None = None,
) -> list[BinnedTree]:
    grown: list[BinnedTree] = list(inherited)
    impurity, counted = 0.0, 0
    while len(grown) < settings.trees:
        end = min(len(grown) + nursery.binned.group, settings.trees)
        grown += nursery.grow(np.arange(len(grown), end))
        if report:
            impurity += sum(_impurity(nodes, settings) for nodes in grown[counted:])
            counted = len(grown)
            report(grown, float(impurity / counted))
    return grown


def to_result(
    binned: BinnedRows, settings: TreeSettings, grown: list[BinnedTree]
) -> FitResult[TreePredictor]:
    """There may be more trees than these settings ask for, and deeper ones."""
    grown = [binned_tree.top(nodes, settings.max_depth) for nodes in grown[: settings.trees]]
    objective = float(np.mean([_impurity(nodes, settings) for nodes in grown]))
    recipe = binned.recipe(settings)
    trees = [binned_tree.to_tree(nodes, recipe) for nodes in grown]
    convergence = Convergence(len(trees), True, objective)
    predictor = settings.predictor_class.of(trees, np.ones(len(trees)), binned.num_features)
    return FitResult(predictor, convergence)


def _impurity(nodes: BinnedTree, settings: TreeSettings) -> float:
    stats = nodes["stats"][nodes["right"] < 0]
    weights = stats.sum(axis=1) if settings.classifies else stats[:, 0]
    return weights @ binned_tree.impurities(stats, settings.impurity) / (weights.sum() or 1)
