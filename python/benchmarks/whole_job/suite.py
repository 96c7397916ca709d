"""Compares whole jobs with MLlib's, and with themselves on ten times the rows."""

import functools
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow.dataset

from benchmarks.cases import memory_limit
from benchmarks.comparison import Comparison, Pair
from benchmarks.whole_job import data
from benchmarks.whole_job.jobs import SCRIPTS, ScriptRun, run, table_folder

DATA = Path("artifacts/whole-job")
_SPEEDUPS = {"logistic": 2.5, "gbt": 4.5, "forest": 4.5, "text": 3.0}
_AUC_ALLOWANCE = 0.002  # Two seeds of a forest differ by about this much.
_RANKS = 2
# A label, and a sparse vector with a value and an index for each column
_ROW_BYTES = 8 + 12 * len(data.FLIGHT_NUMBERS + data.WEATHER + data.FLIGHT_STRINGS)


def compare(names: Sequence[str], cache: Path, wheel: Path | None) -> Iterator[Comparison]:
    """Run the named jobs from a newly installed wheel, which is built first if none is given."""
    with tempfile.TemporaryDirectory() as folder:
        wheel = wheel or build_wheel(Path(folder))

        @functools.cache
        def timed(name: str, ours: bool) -> ScriptRun:
            outcome = run(SCRIPTS[name], cache.resolve(), ours, wheel if ours else None)
            print(f"{name}, {'flintml' if ours else 'MLlib'}: {outcome}", file=sys.stderr)
            return outcome

        for name in names:
            ours, peak = timed(name, True), None
            if name in _SPEEDUPS:
                peer, theirs, speedup = "MLlib", timed(name, False), _SPEEDUPS[name]
            else:
                peer, speedup = "flintml, a tenth of the rows", 1 / 11
                theirs = timed(name.removesuffix("-x10"), True)
                train = table_folder(SCRIPTS[name].table, cache) / "train"
                rank_bytes = pyarrow.dataset.dataset(train).count_rows() * _ROW_BYTES / _RANKS
                peak = Pair(ours.worker_peak_bytes, memory_limit(rank_bytes))
            yield Comparison(
                work=f"The whole job, {name}",
                peer=peer,
                seconds=Pair(ours.total, theirs.total),
                speedup=speedup,
                measure="AUC",
                quality=Pair(ours.auc, theirs.auc),
                allowance=_AUC_ALLOWANCE,
                peak_bytes=peak,
            )


def build_wheel(folder: Path) -> Path:
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, root], check=True)
    return next(folder.glob("*.whl"))
