"""Executes notebooks on local Spark. One fails on an error, a warning, or a word of this machine.

Cells tagged "databricks" need a workspace, and are skipped. A notebook that has any gets the
``spark`` that Databricks would have defined.
"""

import argparse
import os
import re
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat import NotebookNode
from traitlets.config import Config

ROOT = Path(__file__).parents[1]
TAG = "databricks"
DATABRICKS = "import pyspark.sql; spark = pyspark.sql.SparkSession.builder.getOrCreate()"


def execute(notebook: NotebookNode, folder: str) -> None:
    environment = {
        "DO_NOT_TRACK": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": Path(folder, "mlruns").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DFS_TMP": str(Path(folder, "mlflow")),
        "MLFLOW_LOGGING_LEVEL": "ERROR",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": "-c spark.ui.enabled=false -c spark.ui.showConsoleProgress=false "
        "pyspark-shell",
        "PYTHONWARNINGS": "ignore:IProgress not found",  # umap-learn's tqdm would like ipywidgets.
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    # What the JVM prints as it starts belongs in the terminal, and not in a cell's output.
    arguments = ["--IPKernelApp.capture_fd_output=False"]
    if any(TAG in cell.metadata.get("tags", ()) for cell in notebook.cells):
        arguments.append(f"--IPKernelApp.code_to_run={DATABRICKS}")
    client = NotebookClient(
        notebook,
        config=Config(KernelManager={"transport": "ipc", "ip": str(Path(folder, "kernel"))}),
        timeout=900,
        startup_timeout=300,
        extra_arguments=arguments,
        skip_cells_with_tag=TAG,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
    )
    # A JVM that is killed with its kernel leaves its files behind.
    notebook.cells.append(nbformat.v4.new_code_cell("spark.stop()"))
    client.execute(cwd=folder, env=os.environ | environment)
    notebook.cells.pop()


def blemishes(notebook: NotebookNode, folder: str) -> Iterator[str]:
    """Lines of output that should not be published."""
    places = [folder, str(ROOT), sys.prefix, f"{Path.home()}/", socket.gethostname()]
    unwanted = re.compile(rf"Warning|WARN|(?<!\w)({'|'.join(map(re.escape, places))})(?![a-z])")
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            data = output.get("data", {"text": output.get("text", "")})
            texts = (str(value) for kind, value in data.items() if kind != "image/png")
            yield from filter(unwanted.search, "\n".join(texts).splitlines())


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/notebooks", description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all in notebooks/")
    parser.add_argument("--write", action="store_true", help="store the outputs in each notebook")
    options = parser.parse_args()
    failed = False
    for path in options.notebooks or sorted(ROOT.glob("notebooks/*.ipynb")):
        notebook, started = nbformat.read(path, as_version=4), time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            execute(notebook, folder)
        found = list(blemishes(notebook, folder))
        print(f"{path.name}: {time.monotonic() - started:.0f} s", *found, sep="\n  unwanted: ")
        failed |= bool(found)
        if options.write and not found:
            nbformat.write(notebook, path)
    return failed


if __name__ == "__main__":
    sys.exit(main())
