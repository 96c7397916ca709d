"""``flintml submit``: spark-submit, with a launcher in the script's place.

The launcher has the script's name, and holds its text or its URI. So Spark ships it as it would the
script, and no option or properties file has to be read or merged.
"""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from flintml.cli.run import prefer_this_python
from flintml.errors import FlintError

# Every other option of spark-submit's takes a value.
_SWITCHES = {
    "-h",
    "--help",
    "-v",
    "--verbose",
    "--version",
    "--supervise",
    "--usage-error",
    "--load-spark-defaults",
}

_LAUNCHER = """\
# Written by `flintml submit`, which runs the script of this name through it.
try:
    from flintml.cli.driver import run_submitted
except ImportError as error:
    import socket, sys
    sys.exit(
        "flintml: the driver's Python (%s on %s) cannot import flintml: %s. Install it there, or "
        "set spark.pyspark.python to a Python that has it."
        % (sys.executable, socket.gethostname(), error)
    )
globals().pop("run_submitted")(globals(), {location!a}, {source!a})
"""


def submit(arguments: list[str]) -> int:
    """Run spark-submit with these arguments, and return its exit code."""
    command = _find_spark_submit()
    prefer_this_python()
    place = _find_application(arguments)
    if place is None or not arguments[place].endswith(".py"):
        if place is not None:
            print(f"flintml: {arguments[place]} is no .py file, so MLlib fits.", file=sys.stderr)
        return _call([command, *arguments])
    with tempfile.TemporaryDirectory(prefix="flintml-") as folder:
        launcher = _write_launcher(arguments[place], Path(folder))
        return _call([command, *arguments[:place], str(launcher), *arguments[place + 1 :]])


def _find_application(arguments: list[str]) -> int | None:
    """The index of the first argument that is neither an option nor its value.

    All arguments that follow are the application's own.
    """
    place = 0
    while place < len(arguments):
        argument = arguments[place]
        if not argument.startswith("-"):
            return place
        whole = argument in _SWITCHES or (argument.startswith("--") and "=" in argument)
        place += 1 if whole else 2
    return None


def _write_launcher(script: str, folder: Path) -> Path:
    uri = urlsplit(script)
    source = None
    path = unquote(uri.path) if uri.scheme else script
    if uri.scheme in ("", "file"):
        try:
            source = Path(path).read_bytes()
            script = os.path.abspath(path)
        except OSError as error:
            raise FlintError(f"Cannot read the script {script}: {error.strerror}.") from None
    launcher = folder / (PurePosixPath(path).name.removesuffix(".py") + ".py")
    launcher.write_text(_LAUNCHER.format(location=script, source=source))
    return launcher


def _find_spark_submit() -> str:
    if home := os.environ.get("SPARK_HOME"):
        if found := shutil.which("spark-submit", path=os.path.join(home, "bin")):
            return found
        raise FlintError(
            f"SPARK_HOME is {home}, which has no bin/spark-submit. Correct or unset it."
        )
    if found := shutil.which("spark-submit"):
        return found
    pyspark = importlib.util.find_spec("pyspark")  # in an environment that is not activated
    home = os.path.dirname(pyspark.origin) if pyspark and pyspark.origin else ""
    if home and (found := shutil.which("spark-submit", path=os.path.join(home, "bin"))):
        os.environ["SPARK_HOME"] = home
        return found
    raise FlintError("Cannot find spark-submit. Set SPARK_HOME, or run: pip install pyspark")


def _call(command: list[str]) -> int:
    """Run a command, passing signals on. ``exec`` would leave nobody to delete the launcher."""
    with subprocess.Popen(command) as child:
        stops = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
        before = [
            signal.signal(stop, lambda number, _: child.send_signal(number)) for stop in stops
        ]
        try:
            code = child.wait()
        finally:
            for stop, handler in zip(stops, before, strict=True):
                signal.signal(stop, handler)
    return code if code >= 0 else 128 - code
