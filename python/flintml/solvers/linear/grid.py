"""Many settings of a linear model, fitted to any of the folds that the ranks hold."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.folds import Folds
from flintml.compute.shard import Shard
from flintml.errors import InvalidDataError
from flintml.solvers.base import Progress, no_progress
from flintml.solvers.linear.huber import HuberSettings, fit_huber
from flintml.solvers.linear.iterative import WarmStart, will_settle
from flintml.solvers.linear.least_squares import (
    LeastSquaresSettings,
    Passes,
    fit_moments,
    takes_covariance,
)
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from flintml.solvers.linear.sharing import Fit, share_fits
from flintml.solvers.linear.standardization import LinearSettings
from flintml.solvers.moments import Moments, merge_moments, pool_moments

_MAX_KEPT_VALUES = 1 << 23  # in all folds' moments together

_Key: TypeAlias = tuple[int, bool]  # a fold, and whether its moments have the covariance


class LinearGrid:
    """All ranks make the same calls. Keep one for a whole search, since it remembers the folds."""

    def __init__(self, folds: Folds, comm: Communicator) -> None:
        self._folds, self._comm = folds, comm
        self._rows = np.concatenate(comm.allgather(folds.rows[None]))  # ranks × folds
        self._kept: dict[_Key, Moments] = {}

    def fit(
        self,
        training: Sequence[int],
        grid: Sequence[LinearSettings],
        progress: Progress = no_progress,
    ) -> list[Fit]:
        """What lone fits to those folds would give, on every rank. Nothing is checkpointed."""
        comm, num_features = self._comm, self._folds.num_features
        training = [fold for fold in training if self._rows[:, fold].any()]
        if not training:
            raise InvalidDataError("The training folds have no rows. Use more rows or fewer folds.")

        def report(iteration: int, objective: float, state: np.ndarray | None) -> None:
            progress(iteration, objective, None)

        direct = {
            place: settings
            for place, settings in enumerate(grid)
            if isinstance(settings, LeastSquaresSettings)
            and takes_covariance(num_features, settings)
        }
        fits: dict[int, Fit | None] = {}
        if direct:
            moments = self._moments(training, covariance=True)
            # These need no other rank. An L1 term costs the most, so those are dealt out evenly.
            for place in sorted(direct, key=lambda p: grid[p].elastic_net)[comm.rank :: comm.size]:
                fits[place] = fit_moments(moments, direct[place], report)
        if others := [place for place in range(len(grid)) if place not in direct]:
            moments, shard = self._moments(training, covariance=False), self._folds.shard(training)
            trails: dict[Hashable, WarmStart] = defaultdict(WarmStart)
            for place in sorted(others, key=lambda place: _place_on_path(grid[place])):
                trail = trails[_kind_of_path(grid[place]) or place]
                fit = self._fit_by_passes(shard, moments, grid[place], report, trail)
                fits[place] = fit if comm.rank == 0 else None
        return share_fits({place: fit for place, fit in fits.items() if fit}, comm)

    def _fit_by_passes(
        self,
        shard: Shard,
        moments: Moments,
        settings: LinearSettings,
        progress: Progress,
        trail: WarmStart,
    ) -> Fit | None:
        if isinstance(settings, LogisticSettings):
            return fit_logistic(shard, self._comm, settings, progress, None, moments, trail)
        if isinstance(settings, HuberSettings):
            return fit_huber(shard, self._comm, settings, progress, None, moments)
        assert isinstance(settings, LeastSquaresSettings)
        return fit_moments(moments, settings, progress, Passes(shard, self._comm))

    def _moments(self, training: list[int], covariance: bool) -> Moments:
        folds = self._folds
        if folds.count * folds.num_features ** (1 + covariance) > _MAX_KEPT_VALUES:
            return self._measure(training, covariance)
        for fold in training:
            if (fold, covariance) not in self._kept:
                self._kept[fold, covariance] = self._measure([fold], covariance)
        return pool_moments([self._kept[fold, covariance] for fold in training])

    def _measure(self, folds: list[int], covariance: bool) -> Moments:
        root = int(self._rows[:, folds].any(axis=1).argmax())
        return merge_moments(self._folds.sum_columns(folds, covariance), self._comm, root)


def _place_on_path(settings: LinearSettings) -> tuple[float, ...]:
    """From the strongest penalty to the weakest, since each model is then near the last."""
    return settings.standardization, -settings.reg_param, -settings.elastic_net


def _kind_of_path(settings: LinearSettings) -> Hashable:
    """Fits of one kind may start from each other. None if that could change where this one ends.

    It could where the fit stops early, or where many models are equally good.
    """
    if not isinstance(settings, LogisticSettings) or settings.bounds:
        return None
    if not (will_settle(settings, iterations=50) and settings.reg_param > 0):
        return None
    may_pivot = not (settings.fit_intercept or settings.elastic_net)  # which changes the unknowns
    return settings.fit_intercept, may_pivot, settings.family, settings.num_classes
