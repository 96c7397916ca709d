"""The jobs, and how one side of one is run."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.measure import largest_worker_peak
from benchmarks.whole_job import data

_SCRIPTS = Path(__file__).with_name("scripts")
_SUBMIT = (
    "--master local[2] --driver-memory 8g --conf spark.ui.enabled=false "
    "--conf spark.ui.showConsoleProgress=false --conf spark.log.level=ERROR pyspark-shell"
)
_TABLES: dict[str, Callable[[Path], None]] = {
    "flights": data.write_flights,
    "flights-x10": functools.partial(data.write_flights, copies=10 * data.FILES),
    "text": data.write_text,
}


@dataclass(frozen=True)
class Script:
    """A script, with its table and its other arguments."""

    file: str
    table: str
    arguments: tuple[str, ...] = ()


SCRIPTS = {
    "logistic": Script("flights.py", "flights", ("logistic",)),
    "gbt": Script("flights.py", "flights", ("gbt",)),
    "forest": Script("flights.py", "flights", ("forest",)),
    "text": Script("text.py", "text"),
    "logistic-x10": Script("flights.py", "flights-x10", ("logistic",)),
    "gbt-x10": Script("flights.py", "flights-x10", ("gbt",)),
}


@dataclass(frozen=True)
class ScriptRun:
    """One run's seconds by phase, its test AUC, and the highest peak of its Python workers."""

    seconds: dict[str, float]
    auc: float
    worker_peak_bytes: int

    @property
    def total(self) -> float:
        return sum(self.seconds.values())

    def __str__(self) -> str:
        phases = ", ".join(f"{name} {seconds:.1f}" for name, seconds in self.seconds.items())
        peak = self.worker_peak_bytes / 1e6
        return f"{self.total:.1f} s ({phases}), AUC {self.auc:.5f}, worker peak {peak:.0f} MB"


def table_folder(name: str, cache: Path) -> Path:
    """Return a table's folder in the cache, after writing it if it is not there."""
    if not (folder := cache / name).exists():
        cache.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(dir=cache))
        _TABLES[name](staging)
        staging.rename(folder)
    return folder


def run(script: Script, cache: Path, ours: bool, wheel: Path | None = None) -> ScriptRun:
    """Run a script as a new application, under ``flintml run`` if ``ours``.

    A ``wheel`` is installed anew for this run. Without one, this environment's flintml runs.
    """
    table = table_folder(script.table, cache)
    environment = os.environ | {
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": _SUBMIT,
        "OPENBLAS_NUM_THREADS": "1",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    with tempfile.TemporaryDirectory() as output:
        if wheel is not None:
            site = f"{output}/site"
            pip = sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "-q"
            subprocess.run([*pip, "--no-deps", "--no-index", "--target", site, wheel], check=True)
            environment |= {"PYTHONPATH": site, "XDG_CACHE_HOME": f"{output}/cache"}
        python = [sys.executable, "-m", "flintml", "run"] if ours else [sys.executable]
        command = [*python, str(_SCRIPTS / script.file), str(table), output, *script.arguments]
        peak = 0
        with subprocess.Popen(command, env=environment, cwd=output) as process:
            while process.poll() is None:
                time.sleep(0.5)
                with contextlib.suppress(OSError, ValueError, psutil.Error):  # no worker just now
                    peak = max(peak, largest_worker_peak())
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        result = json.loads(Path(output, "result.json").read_text())
    return ScriptRun(seconds=result["seconds"], auc=result["auc"], worker_peak_bytes=peak)
