"""Gradient boosting as in MLlib: the first tree fits the labels, and each later one the descent."""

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
from flintml.solvers.trees.checkpoints import Reporter, inherit
from flintml.solvers.trees.load import RawRows
from flintml.solvers.trees.quantization import residual_tally
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings


def fit_boosting(
    rows: RawRows,
    comm: Communicator,
    settings: BoostingSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> FitResult[TreePredictor] | None:
    edges, inherited = inherit(start)
    binned = BinnedRows(rows, comm, settings, 1, edges)
    grown = grow(TreeBuilder(binned, settings), settings, inherited, Reporter(progress, binned))
    return to_result(binned, settings, *grown) if comm.rank == 0 else None


def grow(
    nursery: TreeBuilder,
    settings: BoostingSettings,
    inherited: Sequence[BinnedTree] = (),
    report: Report | None = None,
) -> tuple[list[BinnedTree], list[float]]:
    """The trees until validation stops them, and the objective after each."""
    binned = nursery.binned
    if settings.validates and not binned.held_out_weight:
        raise InvalidDataError(
            "validationIndicatorCol is true in no row. Mark some rows, or leave it unset."
        )
    grown, objectives, best = list(inherited), [], np.inf
    for tree in range(settings.trees):
        if tree < len(inherited):
            nursery.send_rows_down(grown[tree], tree)
        else:
            grown += nursery.grow(np.array([tree]))
        steps = (settings.step_size if tree else 1.0) * binned_tree.means(grown[tree])
        sums = binned.comm.allreduce(binned.grove.boost(steps, settings.loss))
        (loss, held_out_loss), census = sums[:2].tolist(), sums[2:]
        if settings.validates:
            error = held_out_loss / binned.held_out_weight
            if best - error < settings.validation_tol * max(error, 0.01):
                del grown[tree:]
                break
            best = error
        objectives.append(loss / binned.weight)
        nursery.set_targets(residual_tally(binned.tally, census))
        if report and tree >= len(inherited):
            report(grown, objectives[-1])
    return grown, objectives


def to_result(
    binned: BinnedRows, settings: TreeSettings, grown: list[BinnedTree], objectives: list[float]
) -> FitResult[TreePredictor]:
    """There may be more trees than these settings ask for."""
    assert isinstance(settings, BoostingSettings)
    recipe, count = binned.recipe(settings), min(len(grown), settings.trees)
    trees = [binned_tree.to_tree(nodes, recipe) for nodes in grown[:count]]
    convergence = Convergence(count, count < settings.trees, objectives[count - 1])
    weights = np.append(1.0, np.full(count - 1, settings.step_size))
    return FitResult(settings.predictor_class.of(trees, weights, binned.num_features), convergence)
