"""Runs modules of pyspark's own ML tests, from its pyspark.zip, with our classes for its own.

    python -m tests.estimator.surface.upstream test_clustering test_feature

It needs a process to itself, since those tests start and stop their own sessions. Outcomes go to
outcomes.jsonl in the current folder, each as soon as it is known.
"""

import inspect
import json
import os
import re
import sys
import traceback
import unittest
import zipfile
from pathlib import Path
from types import ModuleType

import pyspark.ml

from flintml.redirect import names
from tests.support.sessions import QUIET, WORKER_PATH

HOME = Path(pyspark.__file__).parent
ARCHIVE = HOME / "python/lib/pyspark.zip"
FOLDER = "pyspark/ml/tests/"
SETTINGS = {
    **QUIET,
    "spark.executorEnv.PYTHONPATH": WORKER_PATH,
    "spark.flintml.progress": "off",
    "spark.sql.shuffle.partitions": "3",
}
OURS = re.compile(rf"\b({'|'.join(sorted(set().union(*names.REPLACED.values())))})\b")


def modules():
    """Those that name a class of ours. The ones in connect/ repeat them, or test other classes."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        return [
            file.removeprefix(FOLDER).removesuffix(".py")
            for file in sorted(archive.namelist())
            if re.fullmatch(rf"{FOLDER}(tuning/)?test_\w+\.py", file)
            and OURS.search(archive.read(file).decode())
        ]


def load(name):
    module = ModuleType("upstream")  # A module inside pyspark would be given the stock classes.
    file = f"{FOLDER}{name}.py"
    exec(compile(zipfile.Path(ARCHIVE, file).read_text(), file, "exec"), vars(module))
    return module


def uses_ours(case, method, seen=()):
    """Whether a method names a class of ours, or calls a method that does."""
    function = inspect.unwrap(getattr(case, method, None))
    if method in seen or not inspect.isfunction(function):
        return False
    used = set(names_in(function.__code__))
    return any(OURS.fullmatch(name) or uses_ours(case, name, (*seen, method)) for name in used)


def names_in(code):
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from names_in(inner)


class Outcomes(unittest.TestResult):
    """Records None for a test that passed, or else the line at which it stopped and the error."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def record(self, test, outcome):
        name = f"{self.module}.{test.id().removeprefix('upstream.')}"
        with open("outcomes.jsonl", "a") as file:
            print(json.dumps([name, outcome]), file=file)

    def addSuccess(self, test):
        self.record(test, None)

    def addError(self, test, err):
        frames = [f for f in traceback.extract_tb(err[2]) if f.filename.startswith(FOLDER)]
        where = f"line {frames[-1].lineno}: " if frames else ""
        self.record(test, f"{where}{err[0].__name__}: {err[1]}")

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.addError(test, err)

    def addSkip(self, test, reason):
        self.record(test, f"skipped: {reason}")


def cases(name):
    return [
        case(method)
        for case in vars(load(name)).values()
        if inspect.isclass(case) and issubclass(case, unittest.TestCase)
        for method in unittest.TestLoader().getTestCaseNames(case)
        if uses_ours(case, method)
    ]


def main(chosen):
    settings = " ".join(f"--conf '{key}={value}'" for key, value in SETTINGS.items())
    os.environ["PYSPARK_SUBMIT_ARGS"] = f"{settings} pyspark-shell"
    Path("data").symlink_to(HOME / "data")  # They expect to start in Spark's home.
    pyspark.ml.__path__.append(f"{ARCHIVE}/pyspark/ml")  # They import one another.
    names.redirect()  # Not install(), under which MLlib would take over a fit that we refuse.
    for name in chosen:
        unittest.TestSuite(cases(name)).run(Outcomes(name))


if __name__ == "__main__":
    main(sys.argv[1:])
