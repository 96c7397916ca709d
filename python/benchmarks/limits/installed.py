"""Fits from an installed wheel: its first application, and its kernels against Numba's JIT."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import BY_NAME
from benchmarks.comparison import Comparison, Pair
from benchmarks.data import Dataset
from benchmarks.limits.trial import Trial, row
from benchmarks.session import cached, start_spark
from flintml.compute.cpu.aot.loader import find_code

_FIRST_FITS = "KMeans", "LogisticRegression", "RandomForestClassifier", "GBTRegressor"
_SMALL = Dataset(50_000, 64)
_NOISE = 1.05  # Two applications that run the same code differ by this much.
# File modes bind root only once it gives up the right to override them.
_UNPRIVILEGED = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-all")


class CaseTimes(NamedTuple):
    """A case's first fit, its shortest solve, and its loss."""

    first: float
    solve: float
    loss: float


def compare(trial: Trial, wheel: Path, parts: Sequence[str]) -> Iterator[Comparison]:
    """Install the wheel where nothing can be written, and run ``Installed`` or ``Kernels``."""
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site")
        pip = sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "-q"
        subprocess.run([*pip, "--no-deps", "--no-index", "--target", site, wheel], check=True)
        subprocess.run(["chmod", "-R", "a-w", site], check=True)
        if "Installed" in parts:
            yield _first_application(site, Path(folder, "small"))
        if "Kernels" in parts:
            yield from _kernels(trial, site, Path(folder, "standard"))


def _first_application(site: Path, table: Path) -> Comparison:
    _application(None, table, _SMALL, (), 0)
    sides = [_application(site, table, _SMALL, _FIRST_FITS, 1) for _ in range(2)]
    return Comparison(
        work=f"Four first fits after a read-only install, {_SMALL}",
        peer="flintml, the next application",
        seconds=Pair(*(sum(own.first for own in side) for side in sides)),
        speedup=1 / 1.2,
        measure="sum of losses",
        quality=Pair(*(sum(own.loss for own in side) for side in sides)),
        is_loss=True,
    )


def _kernels(trial: Trial, site: Path, table: Path) -> Iterator[Comparison]:
    names = [case.name for case in trial.cases]
    sides = [
        _application(own, table, trial.standard, names, 1 + trial.repeats) for own in (site, None)
    ]
    for case, *times in zip(trial.cases, *sides, strict=True):
        _, seconds, losses = zip(*times, strict=True)
        yield row(case, "solving with the wheel's kernels", "JIT", seconds, 1 / _NOISE, losses)


def _application(
    site: Path | None, table: Path, data: Dataset, names: Sequence[str], fits: int
) -> list[CaseTimes]:
    """Fit each case ``fits`` times in a new process, from ``site`` or else from this checkout."""
    arguments = json.dumps([site is not None, str(table), vars(data), names, fits])
    command, environment = [sys.executable, "-m", __name__, arguments], dict(os.environ)
    if site is not None:
        command[:0] = _UNPRIVILEGED * (os.geteuid() == 0)
        environment |= {name: str(site) for name in ("PYTHONPATH", "HOME", "XDG_CACHE_HOME")}
    output = subprocess.check_output(command, cwd=table.parent, env=environment)
    return [CaseTimes(*own) for own in json.loads(output.splitlines()[-1])]


def _fit(
    precompiled: bool, table: str, shape: dict[str, int], names: list[str], fits: int
) -> Iterator[CaseTimes]:
    assert precompiled == bool(find_code().kernels), find_code().obstacle
    data = Dataset(**shape)
    with start_spark() as spark:
        if not os.path.exists(table):
            data.frame(spark).write.parquet(table)
        with cached(spark.read.parquet(table)) as frame:
            for case in map(BY_NAME.__getitem__, names):
                started = time.perf_counter()
                models = [case.estimator().fit(frame)]
                first = time.perf_counter() - started
                models += (case.estimator().fit(frame) for _ in range(fits - 1))
                solve = min(model.fit_report.seconds["solve"] for model in models)
                yield CaseTimes(first, solve, float(case.loss(models[0], data)))


if __name__ == "__main__":
    print(json.dumps(list(_fit(*json.loads(sys.argv[1])))))
