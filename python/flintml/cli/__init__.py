"""The ``flintml`` command."""

import argparse
import importlib.util
import sys

from flintml import __version__
from flintml.errors import FlintError


def main(arguments: list[str] | None = None) -> int:
    """Run the command with these arguments, or the process's own, and return its exit code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # What follows a script, or "submit", is not ours to read: argparse would take -h and --.
    ours = {"run": 2, "submit": 1}.get(arguments[0]) if arguments else None
    options = _parser().parse_args(arguments[:ours])
    if options.command == "run":
        from flintml.cli.run import run_script

        return run_script(options.script, arguments[ours:])  # Its errors keep their tracebacks.
    try:
        if options.command == "submit":
            from flintml.cli.submit import submit

            return submit(arguments[ours:])
        if importlib.util.find_spec("pyspark") is None:
            raise FlintError('pyspark is not installed. Run: pip install pyspark "pandas<3"')
        return options.run(options)
    except FlintError as error:
        print(f"flintml: {error}", file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="flintml", description="Fast estimators for Spark.")
    parser.add_argument("--version", action="version", version=f"flintml {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a pyspark.ml script, unedited, with flintml's estimators",
        usage="flintml run script.py [its arguments]",
    )
    run.add_argument("script", help="a Python file, or a folder or zip file with a __main__.py")
    commands.add_parser("submit", help="the same through spark-submit, whose arguments it takes")
    demo = commands.add_parser("demo", help="fit every family of estimators on real data")
    demo.set_defaults(run=_demo)
    doctor = commands.add_parser(
        "doctor", help="check the driver and executors, and say what to fix"
    )
    doctor.set_defaults(run=_doctor)
    doctor.add_argument("--master", metavar="URL", help="as for spark-submit")
    doctor.add_argument(
        "--conf",
        action="append",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help="a Spark setting; may be repeated",
    )
    doctor.add_argument(
        "--timeout", type=float, default=120, metavar="SECONDS", help="for each check (default 120)"
    )
    return parser


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, but got {text!r}")
    return key, value


def _demo(options: argparse.Namespace) -> int:
    from flintml.cli.demo import run_demo

    run_demo()
    return 0


def _doctor(options: argparse.Namespace) -> int:
    from flintml.cli.doctor import diagnose
    from flintml.cli.session import session

    settings = dict(options.conf) | ({"spark.master": options.master} if options.master else {})
    with session("doctor", settings, log_level="OFF") as spark:  # The findings have its errors.
        diagnosis = diagnose(spark, options.timeout)
        print(diagnosis, flush=True)
    return 1 if diagnosis.problems else 0
