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
    """Describe a saved model or estimator, without reading its data.

    Args:
        path: The saved folder. A local path needs no Spark session.

    Returns:
        A dict with the keys ``class``, ``uid``, ``params`` (with the defaults), ``timestamp``,
            ``sparkVersion``, ``flintmlVersion`` and ``formatVersion``. The last two are None if
            MLlib saved the folder.

    Raises:
        ModelFileError: The folder is missing or damaged.

    Examples:
        >>> import flintml
        >>> from flintml.clustering import KMeans
        >>> KMeans(k=3).save("estimator")
        >>> flintml.read_metadata("estimator")["params"]["k"]
        3
    """
    # Every layer imports this module, so it imports none of them until it is asked to.
    return importlib.import_module("flintml.estimator.metadata").read_metadata(path)


def load_local(
    path: str | os.PathLike, types: Mapping[str, str] | Iterable[tuple[str, str]] | None = None
) -> Any:
    """Load a saved model or pipeline that scores NumPy, SciPy or pandas rows, without Spark.

    Args:
        path: A folder on the local disk, which flintml or MLlib saved.
        types: The Spark types of the fitted columns, as ``df.dtypes`` gives them. Only files that
            lack them may need it: a model fitted by ``flintml.Pipeline`` has its own.

    Returns:
        A ``LocalModel``, with ``predict``, ``predict_proba`` and ``transform``.

    Raises:
        ModelFileError: The folder is missing or damaged, or holds a stage that needs Spark.

    Examples:
        >>> import flintml
        >>> from flintml.regression import LinearRegression
        >>> df = spark.range(10).selectExpr("array(double(id)) AS features", "2d * id AS label")
        >>> LinearRegression().fit(df).save("model")
        >>> flintml.load_local("model").predict([{"features": [21.0]}]).round(3).tolist()
        [42.0]
    """
    return importlib.import_module("flintml.serving.loading").load_local(path, types)


def install() -> None:
    """Make later imports from ``pyspark.ml`` give flintml's classes, where it has them.

    From then on, each fit logs to standard error whether flintml or MLlib ran it, and a fit that
    flintml refuses is handed to MLlib. ``flintml run`` does this for an unedited script.

    Examples:
        >>> import flintml
        >>> flintml.install()
        >>> from pyspark.ml.clustering import KMeans
        >>> KMeans is flintml.clustering.KMeans
        True
        >>> flintml.uninstall()
    """
    importlib.import_module("flintml.redirect").install()


def uninstall() -> None:
    """Undo ``install``, so that later imports from ``pyspark.ml`` give pyspark's classes.

    Classes that have already been imported stay what they are.
    """
    importlib.import_module("flintml.redirect").uninstall()
