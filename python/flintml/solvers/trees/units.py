"""Chooses the units of a fit's histograms, and says when they are too coarse for the data."""

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.grove import Tally
from flintml.errors import InvalidDataError
from flintml.solvers.trees.load import RawRows, Run
from flintml.solvers.trees.settings import TreeSettings

MAX_CLASSES = 100  # MLlib's limit
_FEW_UNITS = 1 << 10


def first_tally(rows: RawRows, comm: Communicator, weight: float, settings: TreeSettings) -> Tally:
    """For the labels themselves."""
    unit = None if rows.weights is None else Tally.unit_for(weight)
    ranges = [(r.labels.max(initial=-np.inf), -r.labels.min(initial=np.inf)) for r in rows.runs()]
    highest, lowest = comm.allreduce(np.max(ranges, axis=0), "max")
    if settings.classifies:
        if not settings.num_classes and highest >= MAX_CLASSES:
            raise InvalidDataError(
                f"The largest label is {highest:g}, which makes more than {MAX_CLASSES} "
                "classes. If that is meant, index the labels with StringIndexer."
            )
        return Tally(settings.num_classes or int(highest) + 1, unit)
    # The label nearest to zero is the same in any layout, and takes a large offset away.
    centre = float(np.clip(0, -lowest, highest))
    own = sum(run.training @ np.abs(run.labels - centre) for run in rows.runs())
    size = comm.allreduce(np.array(own))
    return Tally(0, unit, centre, Tally.unit_for(float(size)))


def caveat(rows: RawRows, tally: Tally, comm: Communicator) -> str | None:
    """A warning, if a few rows outweigh most others so far that those cannot be told apart."""
    own = np.sum([_count_fine(run, tally) for run in rows.runs()], axis=0)
    for name, (fine, all_) in zip(("weights", "labels"), comm.allreduce(own), strict=False):
        if 2 * fine < all_:
            return (
                f"Most {name} are under a hundred-trillionth of their total, so splits among those "
                f"rows are coarse or missing. Filter out or clip the largest {name}."
            )
    return None


def _count_fine(run: Run, tally: Tally) -> list[tuple[int, int]]:
    """Of the weights, and of labels that are no classes: how many have enough units, and any."""
    kinds = [run.weights / (tally.weight_unit or 1 / _FEW_UNITS)]
    if not tally.classes:
        kinds.append(run.weights * np.abs(run.labels - tally.centre) / tally.target_unit)
    return [(int((units >= _FEW_UNITS).sum()), int(np.count_nonzero(units))) for units in kinds]
