"""Gradient boosting as in MLlib: one tree fits the labels, and the rest negative gradients."""

from collections.abc import Sequence

import numpy as np

from flintml.comm.base import Communicator
from flintml.errors import InvalidDataError
from flintml.predictors.trees import TreePredictor
from flintml.solvers.base import Checkpoint, Convergence, FitResult, Progress, no_progress
from flintml.solvers.trees import binned_tree
from flintml.solvers.trees.binned import BinnedRows
from flintml.solvers.trees.binned_tree import BinnedTree
from flintml.solvers.trees.builder import Report, TreeBuilder
from flintml.solvers.trees.checkpoints import TreeReporter, restore_trees
from flintml.solvers.trees.load import RawRows
from flintml.solvers.trees.quantization import residual_layout
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings


def fit_boosting(
    rows: RawRows,
    comm: Communicator,
    settings: BoostingSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> FitResult[TreePredictor] | None:
    """Fit gradient-boosted trees to all ranks' rows. Only rank 0 returns them."""
    edges, restored = restore_trees(start)
    binned = BinnedRows(rows, comm, settings, 1, edges)
    grown = grow(TreeBuilder(binned, settings), settings, restored, TreeReporter(progress, binned))
    return to_result(binned, settings, *grown) if comm.rank == 0 else None


def grow(
    builder: TreeBuilder,
    settings: BoostingSettings,
    restored: Sequence[BinnedTree] = (),
    report: Report | None = None,
) -> tuple[list[BinnedTree], list[float]]:
    """Grow trees until validation stops them. Return them, and the objective after each."""
    binned = builder.binned
    if settings.validates and not binned.held_out_weight:
        raise InvalidDataError(
            "validationIndicatorCol is true in no row. Mark some rows, or leave it unset."
        )
    grown = list(restored)
    objectives = []
    best = np.inf
    for tree in range(settings.trees):
        if tree < len(restored):
            builder.send_rows_down(grown[tree], tree)
        else:
            grown += builder.grow(np.array([tree]))
        steps = (settings.step_size if tree else 1.0) * binned_tree.means(grown[tree])
        sums = binned.comm.allreduce(binned.shard.boost(steps, settings.loss))
        (loss, held_out_loss), exponent_counts = sums[:2].tolist(), sums[2:]
        if settings.validates:
            error = held_out_loss / binned.held_out_weight
            if best - error < settings.validation_tol * max(error, 0.01):
                del grown[tree:]
                break
            best = error
        objectives.append(loss / binned.weight)
        builder.set_targets(residual_layout(binned.layout, exponent_counts))
        if report and tree >= len(restored):
            report(grown, objectives[-1])
    return grown, objectives


def to_result(
    binned: BinnedRows, settings: TreeSettings, grown: list[BinnedTree], objectives: list[float]
) -> FitResult[TreePredictor]:
    """Make the model of these settings, from at least as many trees as they ask for."""
    assert isinstance(settings, BoostingSettings)
    context, count = binned.context(settings), min(len(grown), settings.trees)
    trees = [binned_tree.to_tree(nodes, context) for nodes in grown[:count]]
    convergence = Convergence(count, count < settings.trees, objectives[count - 1])
    weights = np.append(1.0, np.full(count - 1, settings.step_size))
    return FitResult(settings.predictor_class.of(trees, weights, binned.num_features), convergence)
