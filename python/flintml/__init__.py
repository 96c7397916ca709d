"""Fast distributed estimators for Spark. Import them as you would from ``pyspark.ml``."""

import importlib
import os
from typing import Any

__version__ = "0.1.0"


def read_metadata(path: str | os.PathLike) -> dict[str, Any]:
    """What a saved model or estimator is, from its small files alone.

    The keys are ``class``, ``uid``, ``params`` (with the defaults), ``timestamp``,
    ``sparkVersion``, ``flintmlVersion`` and ``formatVersion``. The last two are None if MLlib saved
    it. A local path needs no Spark session.
    """
    # Every layer imports this module, so it imports none of them until it is asked to.
    return importlib.import_module("flintml.estimator.metadata").read_metadata(path)
