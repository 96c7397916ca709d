"""Fast distributed estimators for Spark. Import them as you would from ``pyspark.ml``."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from flintml import namesakes

__version__ = "0.1.0"

sys.meta_path.insert(0, namesakes.AliasFinder())


def __getattr__(name: str) -> Any:
    """The names of ``pyspark.ml`` and our modules, each imported when it is first used."""
    if name in ("Pipeline", "PipelineModel"):
        return getattr(importlib.import_module("flintml.pipeline"), name)
    if name == "__all__":
        stock = importlib.util.find_spec("pyspark") and importlib.import_module("pyspark.ml")
        return ["install", "load_local", "read_metadata", "uninstall", *getattr(stock, name, [])]
    if name.isidentifier() and not name.startswith("_") and namesakes.is_own(name):
        return importlib.import_module(f"flintml.{name}")
    return namesakes.fallback(__name__)(name)


def read_metadata(path: str | os.PathLike) -> dict[str, Any]:
    """What a saved model or estimator is, from its small files alone.

    The keys are ``class``, ``uid``, ``params`` (with the defaults), ``timestamp``,
    ``sparkVersion``, ``flintmlVersion`` and ``formatVersion``. The last two are None if MLlib saved
    it. A local path needs no Spark session.
    """
    # Every layer imports this module, so it imports none of them until it is asked to.
    return importlib.import_module("flintml.estimator.metadata").read_metadata(path)


def load_local(
    path: str | os.PathLike, types: Mapping[str, str] | Iterable[tuple[str, str]] | None = None
) -> Any:
    """A saved model or PipelineModel that scores NumPy, SciPy or pandas rows, without Spark.

    ``types`` gives the Spark types of the fitted columns, as ``df.dtypes`` does. Only files that
    lack them may need it: a model fitted by ``flintml.Pipeline`` has its own.
    """
    return importlib.import_module("flintml.serving.loading").load_local(path, types)


def install() -> None:
    """Make later imports from ``pyspark.ml`` give flintml's classes, where it has them.

    From then on, each fit logs who ran it, and one that flintml refuses is handed to MLlib.
    """
    importlib.import_module("flintml.redirect").install()


def uninstall() -> None:
    """Undo ``install``. Classes that have been imported stay what they are."""
    importlib.import_module("flintml.redirect").uninstall()
