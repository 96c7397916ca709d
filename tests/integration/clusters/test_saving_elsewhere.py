import sys

import pytest

from tests.support.processes import SCRIPTS, SPARK_HOME, call


@pytest.mark.slow
def test_another_application_loads_from_a_relative_path_and_from_a_store(tmp_path):
    cluster = {"SPARK_HOME": SPARK_HOME, "SPARK_SCALA_VERSION": "2.13"}
    for step in ("save", "load"):
        call(sys.executable, SCRIPTS / "saving_elsewhere.py", step, cwd=tmp_path, **cluster)
    for folder in ("relative", "bucket"):
        assert list(tmp_path.glob(f"{folder}/neighbors/items/*.parquet"))
