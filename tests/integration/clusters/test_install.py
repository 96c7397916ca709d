"""``flintml demo`` runs, also from an install outside the checkout."""

import os
import shutil
import sys
from contextlib import nullcontext

import pytest

from flintml.cli import demo
from tests.support.processes import ROOT, SCRIPTS, call

PIP_INSTALL = "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed"
ATTACH = "from flintml.spark.classic import jar; print(jar._attach(None))"
# The driver needs it for umap-learn.
WORKERS_LACK_NUMBA = (
    "import sys; 'pyspark.daemon' in sys.orig_argv and sys.modules.update(numba=None)"
)
FIT = """
from pyspark.sql import SparkSession
from flintml.clustering import KMeans

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
rows = spark.range(100).selectExpr("array(double(id % 2), 5d) AS features")
assert sorted(map(list, KMeans(k=2).fit(rows).clusterCenters())) == [[0, 5], [1, 5]]
"""


@pytest.fixture
def source(tmp_path):
    """A copy of the project, with nothing built."""
    copy = tmp_path / "source"
    for folder in ("python", "jvm"):
        shutil.copytree(
            ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("*.jar", "__pycache__")
        )
    for file in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


def install_wheel(source, python, kernels="none", **environment):
    environment["FLINTML_PRECOMPILE"] = kernels
    call(sys.executable, "-m", "build", "--no-isolation", cwd=source, **environment)
    call(python, *PIP_INSTALL, *source.glob("dist/*.whl"), cwd=source)
    shutil.rmtree(source)


def run_demo(python, *prefix, **environment):
    """Check its table, and return what it wrote to standard error."""
    done = call(*prefix, python.with_name("flintml"), "demo", cwd=python.parent, **environment)
    check_table(done.stdout)
    return done.stderr


def check_table(text):
    rows = [line.split() for line in text.splitlines() if not line.startswith("Estimator")]
    cases = demo.BESIDE_MLLIB + demo.BESIDE_NUMPY
    assert [row[0] for row in rows] == [estimator.__name__ for estimator, *_ in cases]
    for *_, ours, theirs in rows:
        assert float(ours) == pytest.approx(float(theirs), rel=0.01)


def test_the_demo_in_the_checkout(spark, monkeypatch, capsys):
    monkeypatch.setattr(demo, "session", lambda *_: nullcontext(spark))
    demo.run_demo()
    check_table(capsys.readouterr().out)


@pytest.mark.slow
def test_a_wheel_in_a_read_only_place_with_no_home(source, bare_python):
    install_wheel(source, bare_python, kernels="*")
    place = bare_python.parents[1]
    (next(place.glob("lib/*/site-packages")) / "workers.pth").write_text(WORKERS_LACK_NUMBA)
    # File modes bind root only once it gives up the right to override them.
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (
        os.geteuid() == 0
    )
    call("chmod", "-R", "a-w", place, cwd=place)
    try:
        before = sorted(place.rglob("*"))
        warnings = run_demo(bare_python, *unprivileged, HOME=place / "home", XDG_CACHE_HOME=None)
        assert sorted(place.rglob("*")) == before
    finally:
        call("chmod", "-R", "u+w", place, cwd=place)
    assert "slower" not in warnings


@pytest.mark.slow
def test_a_git_url(source, bare_python):
    git = (
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    )
    for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        call(*git, *step, cwd=source)
    url = f"git+{source.as_uri()}"
    call(bare_python, *PIP_INSTALL, url, cwd=source.parent, FLINTML_PRECOMPILE="*.hashing.*")
    shutil.rmtree(source)
    # A user's first script: the environment is not activated, and has no pandas.
    call(
        bare_python,
        SCRIPTS / "first_fit.py",
        cwd=source.parent,
        PYSPARK_PYTHON=None,
        PATH=os.defpath,
    )


def test_a_wheel_fits_without_numba(source, bare_python):
    install_wheel(source, bare_python, kernels="*.nearest.dense.*,*.hashing.*")
    (packages,) = bare_python.parents[1].glob("lib/*/site-packages")
    (wheel,) = packages.glob("flintml-*.dist-info/WHEEL")
    assert "Tag: py3-none-linux_x86_64" in wheel.read_text()
    (packages / "numba.py").write_text("raise ImportError('It must not be needed.')")
    call(bare_python, "-c", FIT, cwd=packages.parent, PYSPARK_PYTHON=bare_python)


def test_a_build_without_javac(source, bare_python):
    install_wheel(source, bare_python, PATH=bare_python.parent, JAVA_HOME=None)
    done = call(bare_python, "-c", ATTACH, cwd=bare_python.parent)
    assert done.stdout.startswith("flintml was built without javac. Install a JDK")


@pytest.mark.slow
def test_the_demo_from_a_build_without_javac(source, bare_python):
    install_wheel(source, bare_python, PATH=bare_python.parent, JAVA_HOME=None)
    assert "slower DataFrame route" in run_demo(bare_python)


def test_importing_needs_no_spark(tmp_path):
    modules = "flintml, flintml.errors, flintml.solvers.kmeans"
    call(
        sys.executable,
        "-c",
        f"import sys, {modules}; assert 'pyspark' not in sys.modules",
        cwd=tmp_path,
    )
