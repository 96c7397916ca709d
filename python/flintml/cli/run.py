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
    """The script's ``sys.exit`` and its errors pass through, to end the process as usual."""
    main, path = ModuleType("__main__"), os.path.join(os.getcwd(), script)
    if (importer := pkgutil.get_importer(path)) is not None:  # a folder or a zip file
        if (spec := importer.find_spec("__main__")) is None:
            print(f"flintml: {script} has no __main__.py to run.", file=sys.stderr)
            return 1
        folder, file, loader = path, spec.origin, spec.loader
        main.__spec__, main.__package__ = spec, ""
    else:
        folder, file = os.path.dirname(os.path.realpath(path)), path
        kind = SourcelessFileLoader if script.endswith(".pyc") else SourceFileLoader
        loader = kind("__main__", path)
        if not os.access(path, os.R_OK):
            print(f"flintml: cannot read {script}. Give a Python script's path.", file=sys.stderr)
            return 2
    vars(main).update(__file__=file, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.modules["__main__"], sys.argv = main, [script, *arguments]
    if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
        sys.path[0] = folder
    prefer_this_python()
    execute(loader, vars(main))
    return 0


def prefer_this_python() -> None:
    """Spark runs the PATH's ``python3`` unless told otherwise, and that may lack flintml.

    Unlike PYSPARK_PYTHON, this leaves other machines to their own.
    """
    folder, path = os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)
    if sys.prefix != sys.base_prefix and path.split(os.pathsep)[0] != folder:
        os.environ["PATH"] = folder + os.pathsep + path


def execute(loader: Any, namespace: dict[str, Any]) -> None:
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
