"""The stock validators' folds, as one column of fold numbers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame, functions

from flintml.solvers.tuning.plan import TRAIN_ONLY
from flintml.solvers.tuning.rows import check_fold_sizes, out_of_range
from flintml.spark.data.columns import quoted


@dataclass(frozen=True)
class Split:
    """A dataset's division into folds. ``frame`` has the columns that pyspark gives each fit."""

    dataset: DataFrame
    frame: DataFrame
    folds: int
    numbers: Column  # by name, so it holds in any frame that keeps the column
    fold_column: str = ""

    @classmethod
    def at_random(cls, dataset: DataFrame, uid: str, seed: int | None, folds: int) -> "Split":
        frame, draw = _with_draws(dataset, uid, seed)
        # pyspark's bounds are multiples of a rounded step, so the floor may be one off.
        guess, step = functions.floor(draw * folds), 1.0 / folds
        late, early = draw >= (guess + 1) * step, draw < guess * step
        numbers = guess + late.cast("int") - early.cast("int")
        return cls(
            dataset, frame, folds, functions.when(numbers < folds, numbers).otherwise(TRAIN_ONLY)
        )

    @classmethod
    def by_ratio(cls, dataset: DataFrame, uid: str, seed: int | None, ratio: float) -> "Split":
        frame, draw = _with_draws(dataset, uid, seed)
        return cls(dataset, frame, 1, functions.when(draw >= ratio, 0.0).otherwise(TRAIN_ONLY))

    @classmethod
    def by_column(cls, dataset: DataFrame, name: str, folds: int) -> "Split":
        whole = name in dataset.columns
        return cls(dataset, dataset, folds, functions.col(quoted(name) if whole else name), name)

    @contextlib.contextmanager
    def fixed(self, read_once: bool) -> Iterator[None]:
        """Cache the rows if they are read many times, or if the draws could differ without.

        A row's draw follows from its partition and its place there. pyspark draws under a cache,
        where Spark neither merges a shuffle's partitions nor plans joins for fewer columns.
        """
        level = self.dataset.storageLevel
        if level.useMemory or level.useDisk or (read_once and not self._draws_after_exchange()):
            yield
            return
        self.frame.persist()
        try:
            yield
        finally:
            self.frame.unpersist()

    def check(self) -> None:
        """Check the folds as the ranks would, for searches whose other stages see them first."""
        numbers = self.numbers.cast("double")
        inside = (numbers >= 0) & (numbers < self.folds)
        whole = functions.when(numbers == functions.floor(numbers), numbers).otherwise(TRAIN_ONLY)
        key = functions.when(inside, whole).otherwise(-1.0).alias("fold")
        found = self.frame.groupBy(key).agg(functions.count("*"), functions.min(numbers)).collect()
        rows = np.zeros(self.folds)
        for fold, count, least in found:
            if fold < 0:
                raise out_of_range(self.fold_column, self.folds, least)
            if fold != TRAIN_ONLY:
                rows[int(fold)] = count
        check_fold_sizes(np.array([sum(count for _, count, _ in found) - rows, rows, rows]))

    def _draws_after_exchange(self) -> bool:
        if self.fold_column:
            return False
        plan = self.frame.sparkSession.sql("EXPLAIN SELECT * FROM {rows}", rows=self.frame)
        return any("Exchange" in row[0] for row in plan.collect())


def _with_draws(dataset: DataFrame, uid: str, seed: int | None) -> tuple[DataFrame, Column]:
    name = f"{uid}_rand"
    return dataset.select("*", functions.rand(seed).alias(name)), functions.col(quoted(name))
