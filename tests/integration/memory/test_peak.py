"""With a budget of a quarter of its data, a rank stays within that budget and 300 MB."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.integration.memory.fits import FITS
from tests.integration.memory.rank import fit_rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
DATA_MIB = 640  # With the data in memory, even an empty process would be over the limit.
BUDGET_MIB = DATA_MIB // 4
LIMIT = (BUDGET_MIB << 20) + 300e6


def measure(name, num_features, budget):
    fit_rows(
        FITS[name], 1, num_features, budget
    )  # So the kernels are on disk: compiling takes 100 MB.
    arguments = map(str, (name, DATA_MIB, num_features, budget))
    command = [sys.executable, "-m", "tests.integration.memory.rank", *arguments]
    peak, spilled, digest = json.loads(
        subprocess.check_output(command, cwd=Path(__file__).parents[3])
    )
    print(
        f"{name}, {num_features} wide, {budget} MiB: peak {peak / 1e6:.0f} MB, "
        f"{spilled >> 20} MiB spilled"
    )
    return peak, digest


@pytest.mark.slow
def test_boosting_on_narrow_rows_whose_state_alone_exceeds_the_budget():
    assert measure("GBTRegressor", 16, BUDGET_MIB)[0] <= LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("num_features", [8, 512])
@pytest.mark.parametrize("name", FITS)
def test_every_estimator(name, num_features):
    peak, digest = measure(name, num_features, BUDGET_MIB)
    whole_peak, expected = measure(name, num_features, 1 << 20)
    assert digest == expected
    assert peak <= LIMIT
    assert whole_peak > LIMIT or FITS[name].streams
