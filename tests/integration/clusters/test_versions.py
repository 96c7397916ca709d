"""Workers that lack flintml, or have another one. These tests also run with --connect."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from pyspark.errors import PySparkException

import flintml
from flintml.clustering import DBSCAN
from flintml.errors import FlintError
from flintml.regression import LinearRegression
from flintml.umap import UMAPModel
from tests.support.processes import ROOT

OURS = flintml.__version__


def rows(spark, num_features=2, count=100):
    features = f"array_repeat(sin(id), {num_features}) as features"
    return spark.range(0, count, 1, 1).selectExpr("id", features, "2 * sin(id) as label")


@pytest.fixture
def packages(request, spark, bare_python, monkeypatch, set_conf):
    """Workers run in an environment without flintml. This is its site-packages."""
    if request.config.getoption("--connect"):
        set_conf("spark.sql.execution.pyspark.python", str(bare_python))
    else:
        monkeypatch.setattr(spark.sparkContext, "pythonExec", str(bare_python))
    return next(bare_python.parents[1].glob("lib/*/site-packages"))


def install(packages, version):
    """A whole copy, so that nothing but the check keeps it from running."""
    shutil.copytree(Path(flintml.__file__).parent, packages / "flintml", dirs_exist_ok=True)
    with (packages / "flintml/__init__.py").open("a") as file:
        print(f"__version__ = {version!r}", file=file)


def refusal(work):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Attempt . failed")
        with pytest.raises(FlintError) as raised:
            work()
    assert type(raised.value) is FlintError  # Its subclasses are tried again.
    assert str(raised.value).startswith(f"An executor cannot run flintml {OURS}: ")
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.slow
def test_a_fit_says_what_to_install_until_that_is_done(spark, packages, bare_python):
    def fit(count=100):
        return LinearRegression().fit(rows(spark, count=count))

    # Spark is still writing rows when the worker gives up.
    text = refusal(lambda: fit(count=2_000_000))
    assert f"{bare_python} on " in text
    assert f"has no flintml. Install flintml {OURS} on every executor" in text

    (packages / "flintml").mkdir()  # as an archive that is unpacked under this name leaves it
    assert "has no flintml." in refusal(fit)

    install(packages, "0.0.1")
    assert f"has flintml 0.0.1. Install flintml {OURS} on" in refusal(fit)

    install(packages, OURS)
    (packages / "threadpoolctl.py").write_text("raise ModuleNotFoundError('Not here')")
    assert f"(Not here). Install flintml {OURS} with its dependencies" in refusal(fit)

    (packages / "threadpoolctl.py").unlink()
    np.testing.assert_allclose(sum(fit().coefficients), 2)


def test_python_scoring(spark, packages):
    model = UMAPModel.load(str(ROOT / "tests/saved/v1/UMAP/model"))
    df = rows(spark, num_features=model.rawData.shape[1])
    with pytest.raises(PySparkException, match=f"has no flintml. Install flintml {OURS} on"):
        model.transform(df).collect()
    install(packages, "0.0.1")
    with pytest.raises(PySparkException, match=rf"has flintml 0\.0\.1. Install flintml {OURS} on"):
        model.transform(df).collect()


def test_the_other_ways_to_the_workers(request, spark, monkeypatch, set_conf):
    monkeypatch.setattr("flintml.spark.runtime.version_check.__version__", "99.0")
    wrong = f"cannot run flintml 99.0: .* has flintml {OURS}. Install flintml 99.0"
    df, estimator = rows(spark), LinearRegression()
    with pytest.raises(FlintError, match=wrong):
        DBSCAN(idCol="id").fit(df).transform(df)
    if request.config.getoption("--connect"):
        return
    with pytest.raises(FlintError, match=wrong):
        estimator.fit(df, {estimator.device: "cuda"})
    set_conf("spark.flintml.rendezvous", "allGather")
    with pytest.raises(FlintError, match=wrong):
        estimator.fit(df)
    request.getfixturevalue("without_jar")
    with pytest.raises(FlintError, match=wrong), pytest.warns(UserWarning, match="Reading rows"):
        estimator.fit(df)
