"""Checks for import cycles, stray uses of the JVM's handles, and imports of test modules.

The layers are checked by import-linter, from the contracts in .importlinter.
"""

import ast
import graphlib
import sys
from collections.abc import Iterator
from pathlib import Path

import grimp

PACKAGE = Path(__file__).parents[1] / "python/flintml"
TESTS = Path(__file__).parents[1] / "tests"
JVM_FOLDERS = ("spark/classic/", "estimator/compat/", "cli/")
JVM_NAMES = {"py4j", "_gateway", "_jconf", "_jdf", "_jrdd", "_jsc", "_jsparkSession", "_jvm"}
JVM_NAMES |= {"_create_from_java_class", "_new_java_obj", "_transfer_params_to_java"}


def import_cycles(package: Path) -> Iterator[str]:
    """A cycle, if there is one. Imports inside functions and under ``TYPE_CHECKING`` count too."""
    graph = grimp.build_graph(package.name, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield "Import cycle: " + " -> ".join(reversed(error.args[1]))


def _names_in(node: ast.AST) -> set[object]:
    match node:
        case ast.Attribute(attr=name) | ast.Constant(value=name):  # The latter is for getattr.
            return {name}
        case ast.Import(names=aliases):
            return {alias.name.partition(".")[0] for alias in aliases}
        case ast.ImportFrom(module=str(module)):
            return {module.partition(".")[0]}
    return set()


def stray_jvm_handles(package: Path) -> Iterator[str]:
    """Each use of Py4J or of pyspark's private handles outside ``JVM_FOLDERS``."""
    for file in sorted(package.rglob("*.py")):
        path = file.relative_to(package).as_posix()
        if path.startswith(JVM_FOLDERS):
            continue
        for node in ast.walk(ast.parse(file.read_text())):
            for name in _names_in(node) & JVM_NAMES:
                yield f"{path}:{node.lineno}: {name} belongs in {', '.join(JVM_FOLDERS)}"


def imported_tests(tests: Path) -> Iterator[str]:
    """Each import of a test module. What tests share belongs in a helper module."""
    graph = grimp.build_graph(tests.name, cache_dir=None)
    for module in sorted(graph.modules):
        if module.rpartition(".")[2].startswith("test_"):
            for importer in sorted(graph.find_modules_that_directly_import(module)):
                yield f"{importer} imports {module}. Move what they share to a helper module."


if __name__ == "__main__":
    sys.path.insert(0, str(TESTS.parent))
    faults = [*import_cycles(PACKAGE), *stray_jvm_handles(PACKAGE), *imported_tests(TESTS)]
    sys.exit("\n".join(faults) or 0)
