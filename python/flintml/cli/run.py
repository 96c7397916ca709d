"""``flintml run``: runs a script as ``python`` would, with flintml installed."""

import builtins
import os
import pkgutil
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import CodeType, ModuleType, TracebackType
from typing import Any

import flintml


def run_script(script: str, arguments: list[str]) -> int:
    """Run a script as ``__main__``, and return the exit code.

    The script's ``sys.exit`` and its errors pass through, to end the process as usual.
    """
    main = ModuleType("__main__")
    path = os.path.join(os.getcwd(), script)
    if (importer := pkgutil.get_importer(path)) is not None:  # a folder or a zip file
        if (spec := importer.find_spec("__main__")) is None:
            print(f"flintml: {script} has no __main__.py to run.", file=sys.stderr)
            return 1
        folder = path
        file = spec.origin
        loader = spec.loader
        main.__spec__ = spec
        main.__package__ = ""
    else:
        folder = os.path.dirname(os.path.realpath(path))
        file = path
        kind = SourcelessFileLoader if script.endswith(".pyc") else SourceFileLoader
        loader = kind("__main__", path)
        if not os.access(path, os.R_OK):
            print(f"flintml: cannot read {script}. Give a Python script's path.", file=sys.stderr)
            return 2
    vars(main).update(__file__=file, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.modules["__main__"] = main
    sys.argv = [script, *arguments]
    if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
        sys.path[0] = folder
    prefer_this_python()
    execute(loader, vars(main))
    return 0


def prefer_this_python() -> None:
    """Put this environment's Python first on the PATH, for Spark's workers.

    Spark runs the PATH's ``python3`` unless told otherwise, and that may lack flintml.

    Unlike PYSPARK_PYTHON, this leaves other machines to their own.
    """
    folder = os.path.dirname(sys.executable)
    path = os.environ.get("PATH", os.defpath)
    if sys.prefix != sys.base_prefix and path.split(os.pathsep)[0] != folder:
        os.environ["PATH"] = folder + os.pathsep + path


def execute(loader: Any, namespace: dict[str, Any]) -> None:
    """Install flintml in place of MLlib, and run the loader's code in ``namespace``."""
    flintml.install()
    code = None
    try:
        if isinstance(loader, SourceFileLoader):  # Its get_code would write to __pycache__.
            code = compile(loader.get_data(loader.path), loader.path, "exec", dont_inherit=True)
        else:
            code = loader.get_code("__main__")
        exec(code, namespace)
    except SystemExit:
        raise
    except BaseException:
        _report_from(code)
        raise


def _report_from(code: CodeType | None) -> None:
    """Cut our own frames from the traceback that Python is about to print."""
    hook = sys.excepthook

    def report(kind: Any, error: BaseException, trace: TracebackType | None) -> None:
        while trace is not None and trace.tb_frame.f_code is not code:
            trace = trace.tb_next
        sys.excepthook = hook
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = report
