"""Fits that need Spark applications of their own: the first fit, and more rows."""

import dataclasses
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

from benchmarks.cases import BY_NAME, memory_limit
from benchmarks.comparison import Comparison, Pair
from benchmarks.data import Dataset
from benchmarks.limits.trial import Trial, row
from benchmarks.measure import largest_worker_peak, reset_worker_peaks, take_turns
from benchmarks.session import cached, require_native_blas, start_spark

T = TypeVar("T")


class Timing(NamedTuple):
    """One fit's time and loss, with a rank's peak memory and its rows."""

    seconds: float
    loss: float
    rank_peak_bytes: int = 0
    rank_rows: int = 0


def first_fit(trial: Trial) -> Iterator[Comparison]:
    """The rows come from Parquet, so that nothing has started a Python worker before the fit."""
    with tempfile.TemporaryDirectory() as folder:
        _apart(_write, trial.standard, folder)
        for case in trial.cases:
            sides = (_apart(_fit_once, case.name, o, trial.standard, folder) for o in (True, False))
            seconds, losses, _, _ = zip(*sides, strict=True)
            yield row(case, "an application's first fit", "MLlib", seconds, 3, losses)


def more_rows(trial: Trial) -> Iterator[Comparison]:
    """Compare fits of ten times the rows with fits of the rows themselves.

    It starts from half the standard rows, so that the cache and the ranks' copy both fit in 20 GB.
    """
    few = dataclasses.replace(trial.standard, rows=trial.standard.rows // 2)
    many = dataclasses.replace(few, rows=10 * few.rows)
    sides = _apart(_fit_each, _names(trial), [many, few], trial.repeats)
    for case, (large, small) in zip(trial.cases, zip(*sides, strict=True), strict=True):
        peak = Pair(large.rank_peak_bytes, memory_limit(large.rank_rows * many.row_bytes))
        seconds, losses = (large.seconds, small.seconds), (large.loss, small.loss)
        peer = f"flintml, {few.rows:,} rows"
        yield row(case, f"{many.rows:,} rows", peer, seconds, 1 / 11, losses, peak_bytes=peak)


def _names(trial: Trial) -> list[str]:
    return [case.name for case in trial.cases]


def _apart(work: Callable[..., T], *arguments: Any) -> T:
    """In a new process, and so with a new JVM."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _write(data: Dataset, folder: str) -> None:
    with start_spark() as spark:
        data.frame(spark).write.parquet(folder, mode="overwrite")


def _fit_once(name: str, ours: bool, data: Dataset, folder: str) -> Timing:
    case = BY_NAME[name]
    with start_spark() as spark, cached(spark.read.parquet(folder)) as frame:
        require_native_blas(spark)
        started = time.perf_counter()
        model = (case.estimator() if ours else case.stock_estimator()).fit(frame)
        return Timing(time.perf_counter() - started, case.loss(model, data))


def _fit_each(names: list[str], tables: list[Dataset], repeats: int) -> list[list[Timing]]:
    """For each table, each fit. All are judged on the same rows, which none of them has seen."""
    unseen = Dataset(50_000, tables[0].num_features, seed=tables[0].seed + 1)
    timings: list[list[Timing]] = []
    with start_spark("10g") as spark:
        for data in reversed(tables):  # The smallest warms up for the rest.
            with cached(data.frame(spark)) as frame:
                timings.insert(0, [_time(name, frame, repeats, unseen) for name in names])
    return timings


def _time(name: str, frame: Any, repeats: int, unseen: Dataset) -> Timing:
    case = BY_NAME[name]
    reset_worker_peaks()
    (model,), _, (seconds,) = take_turns(case.estimator().fit, [frame], repeats, patience=10)
    peak, rows = largest_worker_peak(), max(model.fit_report.rows_per_rank)
    return Timing(seconds, case.loss(model, unseen), peak, rows)
