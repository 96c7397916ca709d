"""The folds' rows, after some of a pipeline's stages."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from pyspark.ml import PipelineModel, Transformer
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import Column, DataFrame, functions

from flintml.estimator.model import MLlibModel
from flintml.pipeline.parts import is_plain
from flintml.solvers.tuning.plan import TRAIN_ONLY
from flintml.tuning.splits import Split


def is_rowwise(stage: object) -> bool:
    """Whether a stage is known to keep all columns, and to treat each row independently."""
    if isinstance(stage, PipelineModel) and is_plain(stage, PipelineModel):
        return all(map(is_rowwise, stage.stages))
    stock = type(stage).__module__ == "pyspark.ml.feature" and not isinstance(stage, SQLTransformer)
    return isinstance(stage, Transformer) and (stock or isinstance(stage, MLlibModel))


@dataclass(frozen=True)
class FoldFrames:
    """The training and validation rows of one fold or of all, after some pipeline stages.

    The two stay in one frame for as long as the stages are rowwise.
    """

    split: Split
    whole: DataFrame | None
    fold: int | None = None  # None while it stands for every fold
    stages: tuple[Transformer, ...] = ()
    separate: tuple[Callable[[], DataFrame], ...] = ()  # training and validation, made on demand

    @property
    def folds(self) -> range:
        return range(self.split.folds) if self.fold is None else range(self.fold, self.fold + 1)

    def only(self, fold: int) -> "FoldFrames":
        """The same rows, for a single fold."""
        return replace(self, fold=fold)

    def training(self) -> DataFrame:
        if self.whole is None:
            return self.separate[0]()
        return self.whole.filter(~self._held_out())

    def validation(self) -> DataFrame:
        if self.whole is None:
            return self.separate[1]()
        return self.whole.filter(self._held_out())

    def through(self, stage: Transformer) -> "FoldFrames":
        """The rows after one more fitted stage."""
        stages = *self.stages, stage
        if self.whole is not None and is_rowwise(stage):
            return replace(self, whole=stage.transform(self.whole), stages=stages)
        training = functools.cache(lambda: stage.transform(self.training()))
        validation = functools.cache(lambda: stage.transform(self.validation()))
        return replace(self, whole=None, stages=stages, separate=(training, validation))

    def numbered(self) -> list[tuple[DataFrame, Column]]:
        """Frames that together hold all the rows, each with its rows' places in ``folds``."""
        if self.whole is None:
            return [
                (self.training(), functions.lit(TRAIN_ONLY)),
                (self.validation(), functions.lit(0)),
            ]
        numbers = self.split.numbers
        if self.fold is not None:
            numbers = functions.when(self._held_out(), 0.0).otherwise(TRAIN_ONLY)
        return [(self.whole, numbers)]

    def _held_out(self) -> Column:
        assert self.fold is not None
        return self.split.numbers == self.fold
