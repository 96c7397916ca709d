import os
import sys
from pathlib import Path

import pytest

os.environ.update(
    PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", OPENBLAS_NUM_THREADS="1"
)
# On small data the JVM's optimising compiler costs far more than it saves.
os.environ["JAVA_TOOL_OPTIONS"] = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
)

QUIET = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that CI leaves out")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        slow = {item for item in items if item.get_closest_marker("slow")}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """The one session that all tests in this process share. It has four slots."""
    from pyspark.sql import SparkSession

    settings = {
        **QUIET,
        "spark.driver.memory": "2g",
        "spark.sql.shuffle.partitions": "3",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[1]),
    }
    session = SparkSession.builder.master("local[4]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture
def set_conf(spark):
    """Set a session conf until the test ends."""
    keys = []

    def set_until_the_end(key, value):
        keys.append(key)
        spark.conf.set(key, value)

    yield set_until_the_end
    for key in set(keys):
        spark.conf.unset(key)


@pytest.fixture
def without_jar(spark, monkeypatch):
    from flintml.spark import jar

    monkeypatch.setitem(jar._attached, spark.sparkContext, "this test turned it off")


@pytest.fixture(
    params=[
        "jar",
        pytest.param("dataframe", marks=pytest.mark.filterwarnings("ignore:Reading rows")),
    ]
)
def route(request):
    if request.param == "dataframe":
        request.getfixturevalue("without_jar")
    return request.param
