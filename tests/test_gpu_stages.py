"""``./build.sh gpu``, on the stand-ins and without pyspark."""

import re
import shutil
import sys

import pytest

from tests.support.commands import run
from tests.support.processes import ROOT

STAGES = ["self-tests", "fits", "nccl", "benchmark", "kernels", "memory", "solvers"]
ONE_TEST = {"PYTEST_ADDOPTS": "--first-of-each-file"}


def build_gpu(*arguments, **environment):
    """The exit status, each row's result by its name, and the table."""
    command = [ROOT / "build.sh", "gpu", *arguments]
    done = run(command, ROOT, **{"PYTHON": sys.executable, "PYTHONPATH": None} | environment)
    print(done.stdout, done.stderr)
    log, table = re.split(r"(?m)^Stage +Result.*\n", done.stdout)
    assert not any(f"=== {name} ===" in log for name in re.findall(r"(\S+) +NOT RUN", table))
    return done.returncode, dict(re.findall(r"(?m)^ *(\S.*?)  +(\S.*?)(?:  |$)", table)), table


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_every_stage_runs_to_the_table():
    status, results, table = build_gpu("--stand-ins", "--small")
    assert [(name, results[name]) for name in results if name in STAGES] == [
        (name, "passed") for name in STAGES
    ]
    assert len(re.findall(r"\d+ passed", table)) == len(STAGES) - 1
    for stage in ("self-tests", "fits"):
        assert re.search(rf"(?m)^{stage} .* \d\d+ passed", table)
    assert list(results.values()).count("measured") == 12
    assert status == 0


def test_a_stage_runs_alone():
    status, results, table = build_gpu("self-tests", "--stand-ins", "--small", **ONE_TEST)
    assert (status, results) == (0, {"self-tests": "passed"}) and "1 passed" in table


def test_no_stage_imports_pyspark():
    stages = ["kernels", "solvers"]  # These take in whatever files their folders get.
    status, results, _ = build_gpu(*stages, "--stand-ins", PYTEST_ADDOPTS="--collect-only -qq")
    assert (status, results) == (0, dict.fromkeys(stages, "passed"))


def test_a_stage_says_which_import_failed(tmp_path):
    (tmp_path / "numba.py").write_text("raise OSError('no libllvmlite')")
    (tmp_path / "cupy.py").write_text("import os; os.kill(os.getpid(), 9)")
    for tool in ("bash", "dirname"):  # With no nvidia-smi on the path, nothing is installed.
        (tmp_path / tool).symlink_to(shutil.which(tool))
    status, results, table = build_gpu("benchmark", PYTHONPATH=tmp_path, PATH=tmp_path)
    assert (status, results) == (1, {"benchmark": "NOT RUN"})
    assert "import numba failed (OSError: no libllvmlite)" in table
    assert "import cupy failed (Python ended with exit status -9)" in table


@pytest.mark.slow
@pytest.mark.parametrize(
    ("absent", "running"),
    [("sklearn", ["fits"]), ("hypothesis sklearn", ["self-tests", "nccl", "memory"])],
)
def test_a_stage_needs_only_what_it_imports(tmp_path, absent, running):
    for name in ("xdist", *absent.split()):
        (tmp_path / f"{name}.py").write_text("raise ImportError('It is absent.')")
    plugins = "-p no:xdist -p no:xdist.looponfail -p no:hypothesispytest"
    environment = {"PYTHONPATH": tmp_path, "PYTEST_ADDOPTS": f"--collect-only -qq {plugins}"}
    _, results, _ = build_gpu(*running, "solvers", "--stand-ins", **environment)
    assert results == dict.fromkeys(running, "passed") | {"solvers": "NOT RUN"}


@pytest.mark.slow
def test_a_failure_stops_no_later_stage():
    status, results, table = build_gpu(
        *("fits", "benchmark", "--stand-ins", "--small", "--repeats=0"), STANDIN_GPUS=0, **ONE_TEST
    )
    assert (status, results["fits"], results["benchmark"]) == (1, "FAILED", "FAILED")
    assert re.search(r"test_the_model_is_the_cpus\[KMeans\] +FAILED .*CUDA cannot be used", table)


@pytest.mark.slow
def test_a_stage_that_hangs_is_stopped():
    status, results, _ = build_gpu(
        *("nccl", "self-tests", "--stand-ins", "--small", "--seconds=25"),
        STANDIN_NCCL_KERNEL_SECONDS=3600,
        **ONE_TEST,
    )
    assert (status, results["nccl"], results["self-tests"]) == (1, "TIMED OUT", "passed")
