"""What keeps CuPy or CUDA from starting is mended, or is an error that says why."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from flintml.compute.cuda import checks, kernels
from flintml.compute.cuda.gpu import GpuError
from tests.compute.cuda.devices import REAL_GPU
from tests.compute.cuda.rows import make_blocks

STANDINS = Path(__file__).parents[2] / "support/standins"
COUNT = """
from flintml.compute.cuda.gpu import GpuError, count_gpus
try:
    print(count_gpus())
except GpuError as error:
    print(error)
"""


def count_gpus(before="", **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "CUPY_CACHE_DIR"}
    paths = sys.path if REAL_GPU else [str(STANDINS), *sys.path]
    env = inherited | {"PYTHONPATH": os.pathsep.join(paths)} | variables
    return subprocess.check_output([sys.executable, "-c", before + COUNT], env=env, text=True)


def test_cupy_loads_without_a_writable_home(tmp_path):
    assert int(count_gpus(HOME=os.devnull, SPARK_LOCAL_DIRS=str(tmp_path))) > 0
    [cache] = tmp_path.iterdir()
    assert cache.stat().st_mode & 0o077 == 0


@pytest.mark.in_ci("cuml")
@pytest.mark.parametrize("library", ["cuml", "cuvs"])
def test_so_does_a_library_that_imports_it(tmp_path, library):
    (tmp_path / f"{library}.py").write_text("import cupy")
    before = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
        f"from flintml.compute.extras import import_extra; import_extra({library!r})"
    )
    assert int(count_gpus(before, HOME=os.devnull, SPARK_LOCAL_DIRS=str(tmp_path))) > 0


@pytest.mark.slow
def test_any_error_in_cupys_import_is_explained():
    said = count_gpus(CUPY_CACHE_DIR=f"{os.devnull}/cache")
    assert said.startswith("CuPy cannot be imported") and "Not a directory" in said


def test_a_limit_on_addresses_is_named_as_a_cause(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))"
    said = count_gpus(limit, CUPY_CACHE_DIR=str(tmp_path))
    assert "Unset spark.executor.pyspark.memory" in said or (REAL_GPU and int(said) > 0)


def test_any_error_in_a_self_test_is_the_gpus(cuda, monkeypatch):
    monkeypatch.setattr(kernels, "_verified", {})
    monkeypatch.setattr(checks, "_agree", lambda *_: np.zeros(1)[1])
    with pytest.raises(GpuError, match=r"self-test of hashing\.cu raised IndexError"):
        cuda.hold(make_blocks(5, 2))
