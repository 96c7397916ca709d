"""Runs the GPU tests and benchmark in stages, most telling first, and ends with one table.

No stage stops the next. The exit status is 1 unless all of them pass.
"""

# Only the standard library is imported here, so that a missing package can be named.
import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = ("cupy", "numba", "numpy", "pyarrow", "scipy", "threadpoolctl")
PYTEST = ("pytest", "pytest_timeout")
_GRACE_SECONDS = 15  # for an interrupted stage to write what it has
_LISTED_FAILURES = 5
_PROBE = """
import importlib, os, sys
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
        print("\\nprobed", name, flush=True)
    except Exception as error:
        why = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        print("\\nprobed", name, why, flush=True)
os._exit(0)
"""


class Stage(NamedTuple):
    """One stage of the GPU check: its tests, and what they need."""

    tests: tuple[str, ...] = ()  # pytest's arguments. The benchmark has none.
    extras: tuple[str, ...] = ()  # what its tests import beside the library and pytest
    parallel: bool = True
    short: bool = False  # whether --small runs all its tests

    @property
    def imports(self) -> tuple[str, ...]:
        return (*LIBRARY, *PYTEST, *self.extras) if self.tests else LIBRARY


_OWN_STAGES = [
    f"tests/compute/cuda/test_{name}.py" for name in ("modules", "fits", "nccl", "memory")
]
STAGES = {
    "self-tests": Stage(("tests/compute/cuda/test_modules.py",), short=True),
    "fits": Stage(("tests/compute/cuda/test_fits.py",), ("hypothesis",), short=True),
    "nccl": Stage(("tests/compute/cuda/test_nccl.py",), parallel=False),  # It waits on the GPU.
    "benchmark": Stage(),
    "kernels": Stage(
        ("tests/compute/cuda", *(f"--ignore={file}" for file in _OWN_STAGES)),
        ("hypothesis", "sklearn"),
    ),
    "memory": Stage(
        ("tests/compute/cuda/test_memory.py", "--slow"), parallel=False
    ),  # It fills the GPU.
    "solvers": Stage(("tests/solvers",), ("hypothesis", "sklearn")),
}


class Row(NamedTuple):
    """One line of the table of results."""

    name: str
    result: str
    detail: str = ""
    seconds: str = ""


def main() -> int:
    options = _parse_arguments()
    names = options.stages or list(STAGES)
    with tempfile.TemporaryDirectory(prefix="flintml-gpu-") as folder:
        _set_environment(Path(folder), options.stand_ins)
        wanted = sorted({module for name in names for module in STAGES[name].imports})
        python, missing = _choose_python(wanted, may_install=not options.stand_ins)
        results = []
        for name in names:
            lacking = [missing[module] for module in STAGES[name].imports if module in missing]
            if lacking:
                results.append([Row(name, "NOT RUN", "; ".join(lacking))])
            else:
                print(f"\n=== {name} ===", flush=True)
                results.append(_run_stage(name, python, Path(folder, name), options))
    if options.stand_ins:
        print("\nThis ran on stand-ins, and not on a GPU.")
    _print_table([row for rows in results for row in rows])
    return int(any(rows[0].result != "passed" for rows in results))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./build.sh gpu", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"by default all: {', '.join(STAGES)}")
    add("--seconds", type=float, default=450, help="after which a stage is stopped (450)")
    add("--rows", type=int, help="of the benchmark; by default up to 4,000,000, as fit in the GPU")
    add("--width", type=int, help="of the benchmark (256)")
    add("--repeats", type=int, help="of each of the benchmark's fits (3); 0 leaves fits out")
    add("--small", action="store_true", help="a tiny benchmark, and few tests of long stages")
    add("--stand-ins", action="store_true", help="run on the CPU, in place of a GPU")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.stages if name not in STAGES]:
        parser.error(f"There is no stage {unknown[0]!r}. Choose from: {', '.join(STAGES)}.")
    return options


def _set_environment(folder: Path, stand_ins: bool) -> None:
    paths = [ROOT / "python", os.environ.get("PYTHONPATH")]
    if stand_ins:
        (folder / "pyspark.py").write_text("raise ImportError('A GPU machine need not have it.')")
        paths += [folder, ROOT / "tests/support/standins"]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    os.environ["PYTHONUNBUFFERED"] = "1"
    os.environ["FLINTML_TEST_GPU"] = "stand-in" if stand_ins else "1"
    os.environ.setdefault("CUPY_CACHE_DIR", str(ROOT / ".pytest_cache/cupy"))


def _choose_python(modules: list[str], may_install: bool) -> tuple[str, dict[str, str]]:
    """An interpreter and its failed imports. Only if none has them all is the network used."""
    own, missing = ROOT / ".venv-gpu/bin/python", _failed_imports(sys.executable, modules)
    if missing and may_install:
        if own.exists() and not _failed_imports(str(own), modules):
            return str(own), {}
        if _install(own):
            return str(own), _failed_imports(str(own), modules)
    return sys.executable, missing


def _failed_imports(python: str, modules: list[str]) -> dict[str, str]:
    errors: dict[str, str] = {}
    while left := [name for name in modules if name not in errors]:
        said = subprocess.run([python, "-c", _PROBE, *left], stdout=subprocess.PIPE, text=True)
        errors |= re.findall(r"(?m)^probed (\w+) ?(.*)", said.stdout)
        if fatal := next((name for name in left if name not in errors), None):
            errors[fatal] = f"Python ended with exit status {said.returncode}"
    failed = {}
    for name, error in errors.items():
        if error:
            failed[name] = f"import {name} failed ({error})"
            print(f"In {python}, {failed[name]}.", flush=True)
    return failed


def _install(python: Path) -> bool:
    def call(*command: object) -> bool:
        return subprocess.run(list(map(str, command)), cwd=ROOT).returncode == 0

    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    said = subprocess.run(query, capture_output=True, text=True) if shutil.which(query[0]) else None
    if said is None or said.returncode:
        print("nvidia-smi finds no GPU, so nothing is installed. --stand-ins runs without one.")
        return False
    cuda = 13 if int(said.stdout.partition(".")[0]) >= 580 else 12
    print("Installing the packages in .venv-gpu.", flush=True)
    pip = python, "-m", "pip", "install", "-q", "--retries=1", "-e"
    made = call(sys.executable, "-m", "venv", python.parents[1])
    if not (made and call(*pip, f".[cuda{cuda},faiss,test]")):
        print("That failed, so only the stages that have their packages will run.")
        return False
    if not call(*pip, f".[rapids{cuda}]"):
        print("The tests of cuML and cuVS will not run.")
    return True


def _run_stage(name: str, python: str, report: Path, options: argparse.Namespace) -> list[Row]:
    """The stage's own row, and then one for each measurement or failed test."""
    stage, started = STAGES[name], time.monotonic()
    if stage.tests:
        arguments = ["pytest", "-q", "--tb=short", f"--junitxml={report}", *stage.tests]
        arguments += ["--continue-on-collection-errors"]
        if options.small:
            arguments += [] if stage.short else ["--first-of-each-file"]
        elif stage.parallel and not _failed_imports(python, ["xdist"]):
            arguments += ["-n", "auto", "--maxprocesses=8", "--max-worker-restart=50"]
    else:
        sizes = {"rows": 600, "width": 8, "repeats": 1} if options.small else {}
        sizes |= {n: v for n in ("rows", "width", "repeats") if (v := vars(options)[n]) is not None}
        arguments = ["benchmarks.gpu", f"--report={report}", *(f"--{n}={sizes[n]}" for n in sizes)]
    status = _call([python, "-m", *arguments], options.seconds)
    text = report.read_text() if report.exists() else ""
    detail, rows = _read_tests(text) if stage.tests else _read_measurements(text)
    result = "TIMED OUT" if status is None else "FAILED" if status else "passed"
    if status and not rows:
        detail = f"exit status {status}. {detail}"
    return [Row(name, result, detail, f"{time.monotonic() - started:.0f}"), *rows]


def _call(command: list[str], seconds: float) -> int | None:
    """The exit status, or None if time ran out. No process of it is left to hold the GPU."""
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            return None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _read_tests(text: str) -> tuple[str, list[Row]]:
    try:
        cases = [case for case in ElementTree.fromstring(text).iter("testcase") if case.get("name")]
    except ElementTree.ParseError:
        return "pytest left no report", []
    failures, absent, counts = {}, {}, Counter()
    for case in cases:
        name, outcomes = case.attrib["name"], {child.tag: child for child in case}
        if (problem := outcomes.get("failure", outcomes.get("error"))) is not None:
            why = " ".join(problem.get("message", "").split())[:100]
            failures.setdefault((case.get("classname"), name), Row(f"  {name[:60]}", "FAILED", why))
        elif "skipped" not in outcomes:
            counts["passed"] += 1
        elif (why := outcomes["skipped"].get("message", "")).startswith("not run: "):
            counts["not run"] += 1
            absent[why] = Row("", "not run", why.removeprefix("not run: "))
    counts["failed"] = len(failures)
    detail = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
    return detail, [*list(failures.values())[:_LISTED_FAILURES], *absent.values()]


def _read_measurements(text: str) -> tuple[str, list[Row]]:
    rows = [Row(f"  {name}", *rest) for name, *rest in map(json.loads, text.splitlines())]
    return (rows[0].detail, rows[1:]) if rows else ("", [])


def _print_table(rows: list[Row]) -> None:
    rows = [Row("Stage", "Result", "Detail", "Seconds"), *rows]
    width = max(len(row.name) for row in rows)
    print()
    for row in rows:
        print(f"{row.name:<{width}}  {row.result:<9}  {row.seconds:>7}  {row.detail}".rstrip())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the stage ends too
    sys.exit(main())
