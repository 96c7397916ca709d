"""Times an all-reduce through the runtime that fits use."""

import dataclasses
import statistics
import time
import warnings
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from flintml.cli.doctor.findings import Finding
from flintml.comm.base import Communicator
from flintml.compute import gain
from flintml.errors import FlintError
from flintml.spark.conf import Conf
from flintml.spark.data.columns import select_inputs
from flintml.spark.runtime.job import Job
from flintml.spark.runtime.retry import run_job

_SIZES = {"8 bytes": 1, "8 MiB": 1 << 20}
_REPEATS = 5


def check_allreduce(spark: SparkSession, conf: Conf, slots: int) -> list[Finding]:
    """Run a small job on every slot, and report how its ranks met and how fast they summed."""
    df = spark.range(0, slots, 1, slots)
    conf = dataclasses.replace(conf, num_workers=None, max_attempts=1, checkpoint_dir=None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        job = Job(None, _time_sums, prefers_cpu=gain.never)
        seconds, report = run_job(df, select_inputs(df, ["id"]), job, conf)

    ranks = f"{report.ranks} {report.device} rank(s)"
    times = ", ".join(f"{size} in {1000 * took:.2f} ms" for size, took in seconds.items())
    if report.ranks > 1:
        findings = [Finding("ok", "all-reduce", f"{ranks} over {report.communicator}: {times}")]
    else:
        findings = [Finding("note", "all-reduce", f"{ranks}, so no link between ranks was tried")]
    if report.rendezvous == "driver":
        findings.append(Finding("ok", "network", "ranks reach the driver"))
    else:
        findings.append(Finding("note", "network", "ranks met by allGather, not at the driver"))
    # The jar has a finding of its own.
    ours = [str(one.message) for one in caught if one.category is UserWarning]
    return findings + [Finding("warning", "fits", text) for text in ours if "jar" not in text]


def _time_sums(shard: Any, comm: Communicator, *_: Any) -> dict[str, float]:
    seconds = {}
    for name, size in _SIZES.items():
        share = np.full(size, comm.rank + 1.0)
        times = []
        for _repeat in range(_REPEATS):
            started = time.perf_counter()
            total = comm.allreduce(share)
            times.append(time.perf_counter() - started)
            if (total != comm.size * (comm.size + 1) / 2).any():
                raise FlintError(
                    f"Rank {comm.rank} got a wrong sum. Do not fit on this cluster until its "
                    "network and memory have been checked."
                )
        seconds[name] = statistics.median(times)  # The first also opens connections.
    return seconds
