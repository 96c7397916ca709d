import functools
import os
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.support.sessions import ON_HOSTS, QUICK_JVM, QUIET, WORKER_PATH, session

os.environ.update(PYSPARK_PYTHON=sys.executable, OPENBLAS_NUM_THREADS="1")
if not ON_HOSTS:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", JAVA_TOOL_OPTIONS=QUICK_JVM)
os.environ["FLINTML_CHECK_KERNEL_TYPES"] = "1"  # A call that a wheel has no code for is an error.
os.environ.setdefault("CUPY_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/cupy"))

# Tests without Spark go early, since they compile each kernel once, where ranks would all do it at
# the same time. Long files come next, so that the processes end together.
FIRST = [
    "umap",
    "compute/test",
    "solvers",
    "compute",
    "integration/gpu",
    "integration/clusters",
    "integration/faults",
    "estimator",
]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that CI leaves out")
    parser.addoption("--connect", action="store_true", help="use a local Spark Connect server")
    parser.addoption("--first-of-each-file", action="store_true", help="run only those tests")
    parser.addoption("--stores", action="store_true", help="start the S3 servers of ci/stores")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files of most tests.


def _turn(item):
    starts = (item.nodeid.startswith(f"tests/{prefix}") for prefix in FIRST)
    return [*starts, True].index(True)


def _is_slow(item):
    kept = item.get_closest_marker("in_ci")
    if kept and not any(fnmatchcase(item.callspec.id, pattern) for pattern in kept.args):
        return True
    return item.get_closest_marker("slow") is not None


def _is_left_out(item, config):
    if _is_slow(item) and not config.getoption("--slow"):
        return True
    if item.nodeid.startswith("tests/integration/stores/") and not config.getoption("--stores"):
        return True
    if item.nodeid.startswith("tests/integration/hosts/") and not ON_HOSTS:
        return True
    if config.getoption("--connect"):  # One process cannot have both kinds of session.
        return item.get_closest_marker("classic") is not None
    return item.nodeid.startswith("tests/integration/connect/")


def pytest_collection_modifyitems(config, items):
    items.sort(key=_turn)
    left_out = {item for item in items if _is_left_out(item, config)}
    if config.getoption("--first-of-each-file"):
        firsts = {item.path: item for item in reversed(items) if item not in left_out}
        left_out = set(items) - set(firsts.values())
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_runtest_logfinish():
    """CUDA repeats a kernel's fault at every later call, so xdist must replace this process."""
    if "PYTEST_XDIST_WORKER" in os.environ and "FLINTML_TEST_GPU" in os.environ:
        try:
            if cupy := sys.modules.get("cupy"):
                cupy.cuda.runtime.deviceSynchronize()
        except RuntimeError:
            os._exit(1)


@pytest.fixture(scope="session")
def store_settings(request, tmp_path_factory):
    if not request.config.getoption("--stores"):
        yield {}
        return
    from tests.integration.stores.servers import serving

    with serving(tmp_path_factory.mktemp("stores")) as settings:
        yield settings


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory, store_settings):
    """The one session that all tests in this process share."""
    settings = {
        **QUIET,
        **store_settings,
        "spark.driver.memory": "2g",
        # Our jar is compiled against stubs, so here its classes are verified.
        "spark.driver.extraJavaOptions": "-XX:+BytecodeVerificationRemote",
        "spark.flintml.progress": "off",
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.sql.shuffle.partitions": "3",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.executorEnv.PYTHONPATH": WORKER_PATH,
    }
    with session(settings, request.config.getoption("--connect")) as spark:
        yield spark


@pytest.fixture(scope="module")
def real_data(spark):
    """A public data set that scikit-learn ships, by name, in 4 partitions and with weights."""
    from sklearn import datasets

    from tests.support.frames import frame

    @functools.cache
    def load(name):
        options = {"scaled": False} if name == "diabetes" else {}
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True, **options)
        weights = [0.5 + row % 4 for row in range(len(x))]
        sizes = [len(x) // 4] * 3 + [len(x)]
        return frame(spark, x, y, weights, sizes).cache()

    yield load
    spark.catalog.clearCache()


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
def configure(set_conf):
    """Set flintml's own settings, by their short names, until the test ends."""

    def set_all(**settings):
        for name, value in settings.items():
            set_conf(f"spark.flintml.{name}", str(value))

    return set_all


@pytest.fixture
def shared_path(tmp_path):
    """A new folder that executors see too."""
    return Path(tempfile.mkdtemp(dir=os.environ["FLINTML_CLUSTER"])) if ON_HOSTS else tmp_path


@pytest.fixture
def without_jar(spark, monkeypatch):
    from flintml.spark.classic import jar

    monkeypatch.setitem(jar._attached, spark.sparkContext, "this test turned it off")


@pytest.fixture(
    params=[
        pytest.param("jar", marks=pytest.mark.classic),
        pytest.param(
            "dataframe",
            marks=[pytest.mark.classic, pytest.mark.filterwarnings("ignore:Reading rows")],
        ),
    ]
)
def route(request):
    if request.param == "dataframe":
        request.getfixturevalue("without_jar")
    return request.param
