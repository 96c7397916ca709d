"""``ci/check_imports.py`` finds what it is there to find."""

import pytest

pytest.importorskip("grimp", reason="not run: import-linter is not installed")

from ci.check_imports import import_cycles, imported_tests, stray_jvm_handles


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "checked_package"
    (folder / "cli").mkdir(parents=True)
    (folder / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    return folder


@pytest.mark.parametrize("opening", ["", "def later():\n    ", "if TYPE_CHECKING:\n    "])
def test_a_cycle_is_found_wherever_the_import_stands(package, opening):
    (package / "a.py").write_text("import checked_package.b")
    (package / "b.py").touch()
    assert list(import_cycles(package)) == []
    (package / "b.py").write_text(f"{opening}from checked_package import a")
    (found,) = import_cycles(package)
    assert "checked_package.a -> checked_package.b" in found


@pytest.mark.parametrize(
    "code", ["spark._jvm", "getattr(df, '_jdf')", "import py4j.protocol", "from py4j import java"]
)
def test_a_handle_is_found_only_outside_its_folders(package, code):
    (package / "cli/inside.py").write_text(code)
    assert list(stray_jvm_handles(package)) == []
    (package / "outside.py").write_text(code)
    (found,) = stray_jvm_handles(package)
    assert found.startswith("outside.py:1: ")


@pytest.mark.parametrize(
    "code", ["from checked_package import {}", "from checked_package.{} import rows"]
)
def test_an_import_of_a_test_module_is_found(package, code):
    (package / "helper.py").touch()
    (package / "test_a.py").touch()
    (package / "test_b.py").write_text(code.format("helper"))
    assert list(imported_tests(package)) == []
    (package / "test_b.py").write_text(code.format("test_a"))
    (found,) = imported_tests(package)
    assert found.startswith("checked_package.test_b imports checked_package.test_a.")
