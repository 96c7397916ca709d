"""Times one case on both sides, taking turns so that the machine's mood hits them alike."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import DataFrame

from benchmarks.cases import Case
from benchmarks.data import Dataset
from benchmarks.floor import Floor
from benchmarks.overhead import watch_shares

# A transform can take under half a second, so it needs more runs for a steady median.
_TRANSFORM_RUNS_PER_FIT = 3


@dataclass(frozen=True)
class Side:
    fit: float
    transform: float
    loss: float


@dataclass(frozen=True)
class Result:
    case: Case
    ours: Side
    stock: Side
    rank_data_bytes: int
    rank_peak_bytes: int
    phases: dict[str, float]
    watchdog_share: float
    checkpoint_share: float
    rival: tuple[float, float] | None  # its fit's seconds, and its loss
    floor: float | None


def measure(
    case: Case, dataset: Dataset, frame: DataFrame, repeats: int, patience: float
) -> Result:
    estimators = [case.estimator(), case.stock_estimator()]
    estimators += [case.rival()] if case.rival else [Floor()] if case.one_pass else []
    peaks = []

    def fit(estimator: Any) -> Any:
        return estimator.fit(frame)

    def note_peak(estimator: Any) -> None:
        # At once, because Spark ends idle workers during MLlib's long fits.
        if estimator is estimators[0]:
            peaks.append(largest_worker_peak())

    if patience < math.inf:  # A long fit may then be timed only once.
        case.stock_estimator().fit(frame.sample(fraction=0.02, seed=0))
    reset_worker_peaks()
    models, _, fits = take_turns(fit, estimators, repeats, note_peak, patience)

    shares = watch_shares(lambda: fit(estimators[0]))

    def score(model: Any) -> None:
        model.transform(frame).write.format("noop").mode("overwrite").save()

    runs = repeats * _TRANSFORM_RUNS_PER_FIT
    _, _, transforms = take_turns(
        score, models[:2], runs, patience=patience / _TRANSFORM_RUNS_PER_FIT
    )
    losses = [case.loss(model, dataset) for model in models[:2]]
    rival = (fits[2], case.loss(models[2], dataset)) if case.rival else None
    floor = fits[2] if case.one_pass else None
    ours, stock = map(Side, fits, transforms, losses)
    report = models[0].fit_report
    data_bytes = max(report.rows_per_rank) * dataset.row_bytes
    return Result(case, ours, stock, data_bytes, max(peaks), report.seconds, *shares, rival, floor)


def take_turns(
    run: Callable[[Any], Any],
    sides: Any,
    repeats: int,
    after: Callable[[Any], None] = lambda _: None,
    patience: float = math.inf,
) -> tuple[list[Any], list[float], list[float]]:
    """Each side's last outcome, its first time, and the median of its later times.

    A side drops out once it has taken ``patience`` seconds. If that was one run, that one counts.
    The first side is flintml's, whose first run may compile kernels, so it always has a second.
    """
    outcomes: list[Any] = [None for _ in sides]
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(1 + repeats):
        for index, side in enumerate(sides):
            if sum(times[index]) > patience and (index or len(times[index]) > 1):
                continue
            start = time.perf_counter()
            outcomes[index] = run(side)
            times[index].append(time.perf_counter() - start)
            after(side)
    later = [statistics.median(own[1:] or own) for own in times]
    return outcomes, [own[0] for own in times], later


def workers() -> list[Path]:
    """The /proc folders of this session's Python workers."""
    folders = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "pyspark.daemon" in child.cmdline():
                folders.append(Path("/proc", str(child.pid)))
    return folders


def reset_worker_peaks() -> None:
    for worker in workers():
        (worker / "clear_refs").write_text("5")


def largest_worker_peak() -> int:
    lines = [line for worker in workers() for line in (worker / "status").read_text().split("\n")]
    return 1024 * max(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
