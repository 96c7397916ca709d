"""pyspark's example programs, from where they are installed."""

import re
from pathlib import Path

import pytest

from flintml.redirect.names import REPLACED
from tests.support.commands import FLINTML, fit_lines, run
from tests.support.processes import SPARK_HOME

EXAMPLES = SPARK_HOME / "examples/src/main/python/ml"
# The classes that log their fits
OURS = set().union(*REPLACED.values()) - REPLACED["pipeline"] - REPLACED["evaluation"]
IN_CI = ["pipeline_example"]


def imported_by(script):
    return set(re.findall(r"\w+", " ".join(re.findall(r"from pyspark\.ml.*", script.read_text()))))


RELEVANT = [s.stem for s in sorted(EXAMPLES.glob("*.py")) if imported_by(s) & {*OURS, "Pipeline"}]
OTHERS = [name for name in RELEVANT if name not in IN_CI]
BATCHES = [pytest.param(OTHERS[i::3], marks=pytest.mark.slow, id=f"rest{i}") for i in range(3)]


@pytest.mark.timeout(900)
@pytest.mark.parametrize("names", [pytest.param(IN_CI, id="some"), *BATCHES])
def test_they_run_unedited_on_our_estimators(names, tmp_path):
    (tmp_path / "data").symlink_to(SPARK_HOME / "data")
    scripts = [EXAMPLES / f"{name}.py" for name in names]
    options = "--master local[2] -c spark.ui.enabled=false -c spark.sql.shuffle.partitions=2"
    done = run(
        [*FLINTML, "run", Path(__file__).with_name("in_turn.py"), *scripts],
        tmp_path,
        PYSPARK_SUBMIT_ARGS=f"{options} pyspark-shell",
        PYSPARK_PYTHON=None,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    logs = done.stderr.split("=== ")[1:]
    for script, log in zip(scripts, logs, strict=True):
        lines = fit_lines(log)
        print(script.name, lines)
        ours = [line for line in lines if line.split()[0] in OURS]
        assert all(line.endswith("was fitted by flintml") for line in ours), script
        assert lines and bool(ours) == bool(imported_by(script) & OURS), script
