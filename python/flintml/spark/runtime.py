"""Runs a job on a DataFrame: plan, reshape, launch, and try again if a machine was lost."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame

from flintml.comm.member import Timeouts
from flintml.errors import FlintError, InvalidDataError, InvalidParamError, RankFailedError
from flintml.spark.columns import Inputs
from flintml.spark.conf import Conf
from flintml.spark.ingest import no_rows
from flintml.spark.launch import cancellable, explain_spark_error, launch
from flintml.spark.plan import choose_ranks, count_slots, known_size
from flintml.spark.report import FitReport
from flintml.spark.reshape import Source
from flintml.spark.task import Job


def require_classic(df: DataFrame) -> None:
    if type(df).__module__.startswith("pyspark.sql.connect"):
        raise FlintError("flintml does not support Spark Connect. Use a classic Spark session.")
    if not isinstance(df, DataFrame):
        raise TypeError(f"Expected a Spark DataFrame, but got {type(df).__name__}.")


def run_job(df: DataFrame, inputs: Inputs, job: Job, conf: Conf) -> tuple[Any, FitReport]:
    """``inputs`` are selected from ``df``."""
    if df.isStreaming:
        raise InvalidDataError("A streaming DataFrame cannot be fitted. Fit on a batch of it.")
    if conf.device == "cuda":
        raise InvalidParamError('device="cuda" is not supported yet. Use "cpu" or "auto".')

    started, attempt = time.perf_counter(), 1
    while True:
        try:
            return _attempt(df, inputs, job, conf, attempt, started)
        except RankFailedError as error:
            if attempt == conf.max_attempts:
                error.args = (
                    f"{error} Gave up after {attempt} attempt(s) (spark.flintml.maxAttempts). "
                    "If the executors' logs show a worker killed for its memory, raise "
                    "spark.executor.memoryOverhead or add executors.",
                )
                raise
            warnings.warn(f"Attempt {attempt} failed, so trying again. {error}", stacklevel=2)
            attempt += 1


def _attempt(
    df: DataFrame, inputs: Inputs, job: Job, conf: Conf, attempt: int, started: float
) -> tuple[Any, FitReport]:
    sc, log = df.sparkSession.sparkContext, _logger(conf.verbose)
    begun = time.perf_counter()
    try:
        with cancellable(sc):
            slots = count_slots(sc, conf.timeout)
            source = Source(inputs)
            if source.partitions == 0:
                raise no_rows(inputs.spec)
            size = choose_ranks(conf.num_workers, slots, source.partitions, known_size(df))
            log(f"{source.partitions} partition(s) go to {size} rank(s), of {slots} slot(s)")
            planned = time.perf_counter()
            with source.blocks(size, slots) as blocks:
                seconds = {"plan": planned - begun, "reshape": time.perf_counter() - planned}
                timeouts = Timeouts(conf.heartbeat_timeout, conf.timeout)
                result, ranks = launch(blocks, inputs.spec, job, timeouts, log)
    except Py4JJavaError as error:
        raise explain_spark_error(error)  # noqa: B904

    for phase in ("load", "meet", "join", "solve"):
        seconds[phase] = max(rank.seconds.get(phase, 0.0) for rank in ranks)
    report = FitReport(
        device="cpu",
        route=source.route,
        ranks=len(ranks),
        rows_per_rank=[rank.rows for rank in ranks],
        empty_partitions=[rank.task for rank in ranks if rank.rows == 0],
        attempts=attempt,
        seconds={**seconds, "total": time.perf_counter() - started},
    )
    return result, report


def _logger(verbose: bool) -> Callable[[str], None]:
    def log(line: str) -> None:
        if verbose:
            print(f"flintml: {line}", file=sys.stderr)

    return log
