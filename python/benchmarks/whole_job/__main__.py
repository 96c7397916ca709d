"""Runs one side of one whole job, and prints its seconds by phase."""

import argparse
from pathlib import Path

from benchmarks.whole_job.jobs import SCRIPTS, run
from benchmarks.whole_job.suite import DATA

parser = argparse.ArgumentParser(prog="python -m benchmarks.whole_job", description=__doc__)
parser.add_argument("job", choices=SCRIPTS)
parser.add_argument("side", choices=["flintml", "mllib"])
parser.add_argument("--data", type=Path, default=DATA, help="where the tables are kept")
parser.add_argument("--wheel", type=Path, help="install this, and not use this environment's")
options = parser.parse_args()
print(run(SCRIPTS[options.job], options.data.resolve(), options.side == "flintml", options.wheel))
