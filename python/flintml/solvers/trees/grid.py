"""Fits many settings on the same rows, and shares what they have in common."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from flintml.comm.base import Communicator
from flintml.compute.block import Block
from flintml.compute.device import Device
from flintml.predictors.trees import TreePredictor
from flintml.solvers.base import FitResult, Progress
from flintml.solvers.grid import GridFits, GridSolver, TrainingSet
from flintml.solvers.trees import boosting, forest
from flintml.solvers.trees.binned import BinnedRows, binning_key
from flintml.solvers.trees.builder import TreeBuilder
from flintml.solvers.trees.load import borrow_rows
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings

Numbered = dict[int, TreeSettings]


@dataclasses.dataclass(frozen=True)
class TreeGrid(GridSolver):
    """Fits trees' settings on shared bins, and cuts smaller models from larger ones."""

    def __call__(
        self, training: TrainingSet, comm: Communicator, grid: Sequence[Any], progress: Progress
    ) -> GridFits:
        return fit_tree_grid(training.blocks(), training.folds.device, comm, grid)


def fit_tree_grid(
    blocks: Sequence[Block], device: Device, comm: Communicator, grid: Sequence[TreeSettings]
) -> Iterator[tuple[int, FitResult[TreePredictor]]]:
    """Each setting's place in the grid and its model, on every rank, in an order of its own.

    A model is that of a lone fit on these blocks, which stay as they are. A rank that has no rows
    gives one empty block.
    """
    for alike in _grouped(dict(enumerate(grid)), binning_key):
        yield from _on_shared_bins(blocks, device, comm, alike)


def _on_shared_bins(
    blocks: Sequence[Block], device: Device, comm: Communicator, grid: Numbered
) -> Iterator[tuple[int, FitResult[TreePredictor]]]:
    first = next(iter(grid.values()))
    side_by_side = max(1 if isinstance(s, BoostingSettings) else s.trees for s in grid.values())
    binned = BinnedRows(borrow_rows(blocks, device, first), comm, first, side_by_side)
    for family in _grouped(grid, lambda settings: _sharing_key(settings, binned.num_features)):
        largest = dataclasses.replace(
            _sharing_key(next(iter(family.values())), binned.num_features),
            trees=max(settings.trees for settings in family.values()),
            max_depth=max(settings.max_depth for settings in family.values()),
        )
        builder = TreeBuilder(binned, largest)
        if isinstance(largest, BoostingSettings):
            grown, objectives = boosting.grow(builder, largest)
            for number, settings in family.items():
                yield number, boosting.to_result(binned, settings, grown, objectives)
        else:
            grown = forest.grow(builder, largest)
            for number, settings in family.items():
                yield number, forest.to_result(binned, settings, grown)


def _sharing_key(settings: TreeSettings, num_features: int) -> TreeSettings:
    """Settings that agree on this can be cut from one model.

    A tree's rows follow from its number, and a node's features from its path. So fewer trees are
    the first of more, and unless later trees learn from it, a shallow tree is a deep one's top.
    """
    return dataclasses.replace(
        settings,
        trees=0,
        max_depth=settings.max_depth if isinstance(settings, BoostingSettings) else 0,
        feature_subset=str(settings.features_per_node(num_features)),
    )


def _grouped(grid: Numbered, key: Callable[[TreeSettings], Hashable]) -> list[Numbered]:
    groups: dict[Hashable, Numbered] = {}
    for number, settings in grid.items():
        groups.setdefault(key(settings), {})[number] = settings
    return list(groups.values())
