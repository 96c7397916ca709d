"""For scripts: what a fit did to the stand-in GPUs, which log to the current folder."""

import contextlib
import functools
import os
import time
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from pyspark import TaskContext
from pyspark.sql import functions

from flintml.comm import nccl
from flintml.compute import gain
from flintml.errors import FlintError
from flintml.spark.classic import attempt
from flintml.spark.runtime import request
from flintml.spark.worker.gpu import GpuClaim
from tests.integration.faults import fits

_seen = Counter()


def _log(kind, pid):
    path = Path(os.environ["STANDIN_GPU_LOG"], f"{kind}-{pid}.log")
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def _note(*words):
    with Path(os.environ["STANDIN_GPU_LOG"], f"spy-{os.getpid()}.log").open("a") as log:
        print(*words, file=log)


def _find_no_nccl():
    raise FlintError("Install it.")


@dataclass(frozen=True)
class _SpyingClaim(GpuClaim):
    hide_nccl: bool = False

    @contextlib.contextmanager
    def open(self):
        assigned = TaskContext.get().resources().get("gpu")
        _note("assigned", *(assigned.addresses if assigned else []))
        missing = mock.patch.object(nccl, "find_version", _find_no_nccl)
        try:
            with missing if self.hide_nccl else contextlib.nullcontext(), super().open() as device:
                try:
                    yield device
                finally:
                    _note("closing", time.time())
        finally:
            _note("closed", *[line[1] for line in _log("gpu", os.getpid()) if "held" in line][-1:])


def _new_lines(kind, pid):
    lines = _log(kind, pid)
    fresh, _seen[kind, pid] = lines[_seen[kind, pid] :], len(lines)
    return fresh


def _rank(pid):
    limit = time.monotonic() + 10  # The driver hears of an error before the GPU is closed.
    while _log("spy", pid)[-1][0] != "closed" and time.monotonic() < limit:
        time.sleep(0.05)
    spy, gpu = {line[0]: line[1:] for line in _new_lines("spy", pid)}, _new_lines("gpu", pid)
    return {
        **spy,
        "used": sorted({line[1] for line in gpu if line[0] == "use"}),
        "launched": any(line[0] == "launch" for line in gpu),
        "managed": ["managed"] in gpu,
        "nccl": [(float(line[0]), *line[1:]) for line in _new_lines("nccl", pid)],
    }


def as_if_large():
    """Inside, "auto" takes GPUs however few or narrow the rows are."""
    make = attempt.RankTask
    return mock.patch.object(
        attempt, "RankTask", lambda job, **rest: make(replace(job, prefers_cpu=gain.never), **rest)
    )


def watch(fit, numbers=fits.numbers, hide_nccl=False):
    """The model and its report, or the error, and under "gpus" each process that touched one."""
    spying = mock.patch.object(
        request, "GpuClaim", functools.partial(_SpyingClaim, hide_nccl=hide_nccl)
    )
    with spying, as_if_large(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            model = fit()
            facts = {**vars(model.fit_report), "numbers": numbers(model).tolist()}
        except Exception as error:
            facts = {"error": repr(error)}
    pids = {path.stem.partition("-")[2] for path in Path().glob("spy-*.log")}
    ranks = [rank for rank in map(_rank, pids) if "assigned" in rank]
    return {**facts, "gpus": ranks, "warnings": "".join(str(each.message) for each in caught)}


def crowded(df, count):
    """``df`` behind a slow UDF, and a function that says how many of its tasks ran at once.

    Each task waits in the UDF until it has seen ``count`` there.
    """
    folder = Path("crowd").absolute()
    folder.mkdir()

    @functions.udf("boolean")
    def wait(_):
        task = TaskContext.get().partitionId()
        here, saw, limit = folder / f"{task}.in", folder / f"{task}.saw", time.monotonic() + 30
        if not saw.exists():
            here.touch()
            while (crowd := len(list(folder.glob("*.in")))) < count and time.monotonic() < limit:
                time.sleep(0.05)
            if crowd < count:
                here.unlink()
            saw.write_text(str(crowd))
        return True

    return df.where(wait("id")), lambda: max(int(f.read_text()) for f in folder.glob("*.saw"))
