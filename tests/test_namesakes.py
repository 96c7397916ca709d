"""Replacing ``pyspark.ml`` with ``flintml`` throughout a script."""

import importlib
import pkgutil
import sys

import pyspark.ml
import pytest

import flintml
from flintml.redirect.names import REPLACED
from tests.support.commands import run
from tests.support.processes import SPARK_HOME

OURS = set().union(*REPLACED.values())


def modules(path, prefix=""):
    for found in pkgutil.iter_modules(path, prefix):
        yield found.name
        if found.ispkg:
            yield from modules([f"{path[0]}/{found.name.rpartition('.')[2]}"], f"{found.name}.")


def same_or_ours(name, found, stock):
    if name in OURS and found is not stock:
        return found.__module__.startswith("flintml.")
    return found is stock or (name in REPLACED and found is sys.modules[f"flintml.{name}"])


@pytest.mark.parametrize("suffix", ["", *modules(pyspark.ml.__path__, ".")])
def test_every_module_is_forwarded_with_every_name(suffix):
    try:
        stock = importlib.import_module(f"pyspark.ml{suffix}")
    except ImportError as error:  # It needs a library that is not installed.
        with pytest.raises(type(error)):
            importlib.import_module(f"flintml{suffix}")
        return
    ours = importlib.import_module(f"flintml{suffix}")
    names = {n: value for n, value in vars(stock).items() if not n.startswith("__")}
    assert [n for n, value in names.items() if not same_or_ours(n, getattr(ours, n), value)] == []

    exec(f"from pyspark.ml{suffix} import *", wanted := {})
    exec(f"from flintml{suffix} import *", found := {})
    assert [n for n, value in wanted.items() if not same_or_ours(n, found[n], value)] == []
    assert stock.__name__ == stock.__spec__.name == f"pyspark.ml{suffix}"


@pytest.mark.parametrize(
    "code",
    [
        "from flintml import nothing",
        "import flintml.nothing",
        "import flintml.param.nothing",
        "from flintml.feature import Nothing",
    ],
)
def test_what_neither_has_is_an_import_error(code):
    with pytest.raises(ImportError, match="othing"):
        exec(code, {})
    assert not hasattr(flintml, "nothing")


def test_nothing_large_is_imported_until_it_is_used_in_any_form(tmp_path):
    script = """if True:
        import sys, flintml
        from flintml import errors
        assert not hasattr(flintml, "_repr_html_")
        assert not {"numpy", "pyspark"} & set(sys.modules)
        import flintml.param.shared as shared
        import flintml.linalg
        from flintml.stat import Summarizer
        from flintml import functions, Transformer
        import pyspark.ml
        assert shared is pyspark.ml.param.shared and flintml.linalg is pyspark.ml.linalg
        assert functions.vector_to_array and flintml.fpm is pyspark.ml.fpm
        assert flintml.clustering.KMeans.__module__.startswith("flintml.")
        assert issubclass(flintml.Pipeline, pyspark.ml.Pipeline)
    """
    done = run([sys.executable, "-c", script], tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.in_ci("decision_tree_classification*")
@pytest.mark.parametrize(
    "name",
    [
        "decision_tree_classification_example",
        "cross_validator",
        "estimator_transformer_param_example",
        "summarizer_example",
    ],
)
def test_an_example_runs_with_the_text_replaced(spark, name, monkeypatch):
    file = SPARK_HOME / f"examples/src/main/python/ml/{name}.py"
    text = file.read_text().replace("pyspark.ml", "flintml")
    monkeypatch.setattr(type(spark), "stop", lambda _: None)
    exec(text.replace('"data/', f'"{SPARK_HOME}/data/'), script := {"__name__": "__main__"})
    used = OURS & set(script)
    assert all(script[kind].__module__.startswith("flintml.") for kind in used)
