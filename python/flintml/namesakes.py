"""Forwards the modules and names that only ``pyspark.ml`` has, so that ``flintml`` has them all.

A forwarded name is pyspark's own object. Nothing of pyspark's is imported until it is asked for.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


def stock_name(name: str) -> str:
    """The name in ``pyspark.ml`` that corresponds to a module's name in ``flintml``."""
    return "pyspark.ml" + name.removeprefix("flintml")


def is_own(child: str) -> bool:
    """Whether flintml has a top-level module of this name."""
    return PathFinder.find_spec(f"flintml.{child}", sys.modules["flintml"].__path__) is not None


def fallback(module: str) -> Callable[[str], Any]:
    """A module's ``__getattr__``, which looks in the ``pyspark.ml`` module of the same name."""

    def __getattr__(name: str) -> Any:
        # Tools probe every module for private names, which must not import pyspark.
        private = name.startswith("_" if module == "flintml" else "__")
        if not private and importlib.util.find_spec("pyspark"):
            stock = importlib.import_module(stock_name(module))
            if hasattr(stock, name):
                return getattr(stock, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return __getattr__


class AliasFinder:
    """A finder and loader for ``sys.meta_path``, of the modules that only ``pyspark.ml`` has.

    It must come first. Python's own would run ``flintml.param.shared`` as a second copy.
    """

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("flintml.") or is_own(name.split(".")[1]):
            return None
        found = importlib.util.find_spec(stock_name(name))
        return found and ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(stock_name(module.__name__))
