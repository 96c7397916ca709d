"""With a budget of a quarter of its data, a rank stays within that budget and 300 MB."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.memory.fits import FITS
from tests.memory.rank import fit_rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
DATA_MIB = 640  # With the data in memory, even an empty process would be over the limit.
BUDGET_MIB = DATA_MIB // 4
LIMIT = (BUDGET_MIB << 20) + 300e6


def measure(name, width, budget):
    fit_rows(FITS[name], 1, width, budget)  # So the kernels are on disk: compiling takes 100 MB.
    arguments = map(str, (name, DATA_MIB, width, budget))
    command = [sys.executable, "-m", "tests.memory.rank", *arguments]
    peak, spilled, digest = json.loads(
        subprocess.check_output(command, cwd=Path(__file__).parents[2])
    )
    print(
        f"{name}, {width} wide, {budget} MiB: peak {peak / 1e6:.0f} MB, {spilled >> 20} MiB spilled"
    )
    return peak, digest


@pytest.mark.slow
def test_boosting_on_narrow_rows_whose_state_alone_exceeds_the_budget():
    assert measure("GBTRegressor", 16, BUDGET_MIB)[0] <= LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("width", [8, 512])
@pytest.mark.parametrize("name", FITS)
def test_every_estimator(name, width):
    peak, digest = measure(name, width, BUDGET_MIB)
    whole_peak, expected = measure(name, width, 1 << 20)
    assert digest == expected
    assert peak <= LIMIT
    assert whole_peak > LIMIT or FITS[name].streams
