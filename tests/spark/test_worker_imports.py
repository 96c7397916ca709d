"""Every new worker pays for what it imports, in an application's first fit."""

import subprocess
import sys

SCRIPT = """
import sys
import flintml.spark.classic.launch
import flintml.spark.worker.features
import flintml.solvers.linear.least_squares
import flintml.solvers.linear.logistic
import flintml.solvers.pca
print(*{"numba", "pandas", "pyspark.ml", "scipy.special"} & set(sys.modules))
"""


def test_a_fit_does_not_import_what_only_the_driver_needs():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == []
