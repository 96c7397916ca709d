"""Runs a script from ``flintml submit``, on whichever machine Spark has started the driver."""

import atexit
import contextlib
import os
import shutil
import sys
import tempfile
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from flintml.cli.run import execute


def run_submitted(namespace: dict[str, Any], location: str, source: bytes | None) -> None:
    """Run a script in the launcher's namespace: ``source`` from the path ``location``, or a URI.

    Launchers call this from any release, so its arguments must stay as they are.
    """
    launcher = namespace["__file__"]
    if source is None and urlsplit(location).scheme == "local":
        script = _adopt(unquote(urlsplit(location).path), namespace)
    elif source is None:
        script = _fetch(location)
    elif _holds(location, source) and not _is_in_working_folder(launcher):
        script = _adopt(location, namespace)
    else:
        # The copy is for tracebacks. __file__ stays where Spark put the launcher, beside --files.
        script = os.path.join(_scratch_folder(), os.path.basename(launcher))
        Path(script).write_bytes(source)
    if not os.access(script, os.R_OK):
        sys.exit(f"flintml: the driver cannot read the script {location}.")
    namespace["__loader__"] = loader = SourceFileLoader(namespace["__name__"], script)
    execute(loader, namespace)


def _is_in_working_folder(launcher: str) -> bool:
    """Whether the launcher is in the working folder, where a cluster puts it.

    The original script may still be in sight then, on a shared disk.
    """
    return os.path.samefile(os.path.dirname(launcher) or ".", ".")


def _holds(path: str, source: bytes) -> bool:
    with contextlib.suppress(OSError):
        return Path(path).read_bytes() == source
    return False


def _adopt(script: str, namespace: dict[str, Any]) -> str:
    """Make it look as if Spark had started the script where it lies."""
    launchers = os.path.dirname(os.path.realpath(namespace["__file__"]))
    if sys.path[0] == launchers:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    namespace["__file__"] = sys.argv[0] = script
    return script


def _fetch(uri: str) -> str:
    """Download a script as spark-submit would, with its file systems and credentials.

    No SparkContext is made.
    """
    from py4j.protocol import Py4JJavaError
    from pyspark import SparkContext

    SparkContext._ensure_initialized()
    jvm: Any = SparkContext._jvm
    spark = jvm.org.apache.spark
    conf = spark.SparkConf()
    hadoop = spark.deploy.SparkHadoopUtil.get().newConfiguration(conf)
    try:
        folder = jvm.java.io.File(_scratch_folder())
        copy = spark.util.DependencyUtils.downloadFile(uri, folder, conf, hadoop)
    except Py4JJavaError as error:
        sys.exit(f"flintml: the driver cannot fetch {uri}: {error.java_exception.toString()}")
    return unquote(urlsplit(copy).path)


def _scratch_folder() -> str:
    folder = tempfile.mkdtemp(prefix="flintml-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
