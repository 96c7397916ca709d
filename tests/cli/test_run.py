"""``flintml run`` beside ``python``. Nothing here starts Spark."""

import py_compile
import sys
import zipapp

import pytest

from tests.support.commands import FLINTML, run

SURROUNDINGS = """\
"The docstring."
import atexit, pickle, sys
import __main__, sibling

class Point: pass

print(__name__, __file__, __doc__, __package__, type(__loader__), __spec__ and __spec__.name)
print(sys.argv, sys.path[0], __main__.Point is Point, "numpy" in sys.modules)
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Point())))))
"""

ENDINGS = {
    "number": "raise SystemExit(7)",
    "text": "import sys; sys.exit('no input')",
    "error": "def f():\n    1 / 0\ntry: f()\nexcept Exception as e: raise KeyError(2) from e",
    "our error": "from flintml.errors import FlintError\nraise FlintError('mine')",
    "syntax": "print(1)\nx = (",
    "interrupt": "raise KeyboardInterrupt",
    "own hook": "import sys\nsys.excepthook = lambda k, e, t: print(t.tb_lineno)\n1 / 0",
}


def both(arguments, folder, command=FLINTML):
    runs = run([sys.executable, *arguments], folder), run([*command, "run", *arguments], folder)
    return [(done.returncode, done.stdout, done.stderr) for done in runs]


@pytest.mark.parametrize("script", ["app/job.py", "link.py", "app/job.pyc", "app", "app.pyz"])
def test_a_script_sees_what_it_would_under_python(tmp_path, script):
    (app := tmp_path / "app").mkdir()
    for name, text in {"job": SURROUNDINGS, "__main__": SURROUNDINGS, "sibling": ""}.items():
        (app / f"{name}.py").write_text(text)
    (tmp_path / "link.py").symlink_to(app / "job.py")
    py_compile.compile(app / "job.py", app / "job.pyc")
    zipapp.create_archive(app, tmp_path / "app.pyz")
    wanted, found = both([script, "-h", "--", "--version", "a b", ""], tmp_path)
    assert found == wanted and wanted[0] == 0


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_ends_as_it_would_under_python(tmp_path, ending):
    (tmp_path / "job.py").write_text(ENDINGS[ending] + "\n")
    wanted, found = both(["job.py"], tmp_path, [sys.executable, "-m", "flintml"])
    assert found == wanted and wanted[0] != 0


def test_a_missing_script_is_named(tmp_path):
    done = run([*FLINTML, "run", "absent.py"], tmp_path)
    assert done.returncode == 2 and "cannot read absent.py" in done.stderr
