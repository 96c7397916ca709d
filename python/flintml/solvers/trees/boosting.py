"""Gradient boosting as in MLlib: the first tree fits the labels, and each later one the descent."""

import dataclasses

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.grove import Tally
from flintml.errors import InvalidDataError
from flintml.solvers.progress import Checkpoint, Convergence, Progress, no_progress
from flintml.solvers.trees import saplings
from flintml.solvers.trees.load import RawRows
from flintml.solvers.trees.nursery import Nursery
from flintml.solvers.trees.settings import BoostingSettings, TreesFit


def fit_boosting(
    rows: RawRows,
    comm: Communicator,
    settings: BoostingSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> TreesFit | None:
    if settings.loss == "logistic":
        for run in rows.runs():
            rows.labels.write(run.rows.start, 2 * run.labels - 1)
    nursery = Nursery(rows, comm, settings, start, side_by_side=1)
    if settings.validates and not nursery.held_out_weight:
        raise InvalidDataError(
            "validationIndicatorCol is true in no row. Mark some rows, or leave it unset."
        )
    weights = np.append(1.0, np.full(settings.trees - 1, settings.step_size))
    grown, best, objective, stopped = nursery.inherited, np.inf, None, False
    inherited = len(grown)
    for tree, weight in enumerate(weights):
        if tree < inherited:
            nursery.send_rows_down(grown[tree], tree)
        else:
            grown += nursery.grow(np.array([tree]))
        sums = nursery.grove.boost(weight * saplings.means(grown[tree]), settings.loss)
        loss, held_out_loss, size = comm.allreduce(sums).tolist()
        if settings.validates:
            error = held_out_loss / nursery.held_out_weight
            if stopped := best - error < settings.validation_tol * max(error, 0.01):
                del grown[tree:]
                break
            best = error
        objective = loss / nursery.weight
        nursery.aim(
            dataclasses.replace(nursery.tally, centre=0.0, target_unit=Tally.unit_for(size))
        )
        if tree >= inherited:
            nursery.report(progress, grown, objective)
    return nursery.harvest(
        grown, weights[: len(grown)], Convergence(len(grown), stopped, objective)
    )
