"""The interface by which tuning fits many settings to the same rows."""

import dataclasses
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

from flintml.comm.base import Communicator
from flintml.comm.named_arrays import allgather_arrays
from flintml.compute.block import Block
from flintml.compute.folds import Folds
from flintml.predictors.base import MLlibPredictor
from flintml.solvers.base import Convergence, FitResult, Progress

# Fits in any order, each with the place of its settings in the grid.
GridFits: TypeAlias = Iterator[tuple[int, FitResult]]

_CSR_MEMBERS = "data", "indices", "indptr", "shape"


@dataclass(frozen=True)
class TrainingSet:
    """The folds that a grid is fitted to. A rank may have no row in them."""

    folds: Folds
    parts: Sequence[int]  # which of the folds
    empty: Block  # no rows, in the form of this rank's blocks
    # What a solver keeps from one training set of a search for the next.
    cache: dict[Any, Any] = field(default_factory=dict)

    def blocks(self) -> Sequence[Block]:
        """This rank's blocks: at least one, which may be empty."""
        return self.folds.select(self.parts) or [self.empty]


class GridSolver(ABC):
    """A job's ``fit_grid``: it fits many settings, and shares the work that they have in common.

    A subclass is a frozen dataclass, since the points whose solvers are equal are fitted together.
    A job without one is tuned by a fit of its own for each point and fold.
    """

    # Whether the folds' covariances are enough to fit the models and to give their squared errors.
    suits_moments: ClassVar[bool] = False

    @abstractmethod
    def __call__(
        self, training: TrainingSet, comm: Communicator, grid: Sequence[Any], progress: Progress
    ) -> GridFits:
        """Yield what a lone fit of each setting would give, on every rank and in the same order."""


def fit_points(
    training: TrainingSet,
    comm: Communicator,
    points: dict[int, tuple[GridSolver, Any]],
    progress: Progress,
) -> GridFits:
    """Fit numbered settings, each by its own solver."""
    by_solver = defaultdict(list)
    for number, (solver, _) in points.items():
        by_solver[solver].append(number)
    for solver, numbers in by_solver.items():
        grid = [points[number][1] for number in numbers]
        for place, fit in solver(training, comm, grid, progress):
            yield numbers[place], fit


def allgather_fits(
    own: dict[int, FitResult], kind: type[MLlibPredictor], comm: Communicator
) -> GridFits:
    """All ranks' numbered fits, in rising order.

    A field of the predictors may hold a number, an array, a CSR matrix, or a default of None.
    """
    arrays = {
        f"{number}/{part}/{name}": array
        for number, fit in own.items()
        for part, value in vars(fit).items()
        for name, array in _to_arrays(value)
    }
    found: dict[int, dict[str, dict]] = defaultdict(lambda: defaultdict(dict))
    for rank in allgather_arrays(comm, arrays):
        for key, array in rank.items():
            number, part, name = key.split("/")
            found[int(number)][part][name] = array
    for place, parts in sorted(found.items()):
        end = _from_arrays(parts["convergence"])
        convergence = Convergence(**end | {"history": end["history"].tolist()})
        yield place, FitResult(kind(**_from_arrays(parts["predictor"])), convergence)


def _to_arrays(instance: Any) -> Iterator[tuple[str, np.ndarray]]:
    for name in (each.name for each in dataclasses.fields(instance)):
        if issparse(value := getattr(instance, name)):
            for member in _CSR_MEMBERS:
                yield f"{name}.{member}", np.asarray(getattr(value, member))
        elif value is not None:
            yield name, np.asarray(value)


def _from_arrays(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    fields = {}
    for key, array in arrays.items():
        name, _, member = key.partition(".")
        if not member:
            fields[name] = array if array.ndim else array.item()
        elif member == "shape":
            data, indices, indptr, shape = (arrays[f"{name}.{each}"] for each in _CSR_MEMBERS)
            fields[name] = csr_array((data, indices, indptr), tuple(shape))
    return fields
