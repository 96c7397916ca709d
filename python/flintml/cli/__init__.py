"""The ``flintml`` command."""

import argparse
import importlib.util
import sys

from flintml import __version__
from flintml.errors import FlintError


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="flintml", description="Fast estimators for Spark.")
    parser.add_argument("--version", action="version", version=f"flintml {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="fit each estimator on real data, beside MLlib")
    parser.parse_args(arguments)
    try:
        if importlib.util.find_spec("pyspark") is None:
            raise FlintError('pyspark is not installed. Run: pip install pyspark "pandas<3"')
        from flintml.cli.demo import run_demo

        run_demo()
    except FlintError as error:
        print(f"flintml: {error}", file=sys.stderr)
        return 1
    return 0
