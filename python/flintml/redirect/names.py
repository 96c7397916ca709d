"""Makes a name in ``pyspark.ml`` mean our class to a user, and the stock one to pyspark.

The modules' contents stay as they are. Only an attribute lookup, which is what every kind of import
comes down to, is answered differently.
"""

import importlib
import sys
from abc import ABCMeta
from types import FrameType, ModuleType
from typing import Any

from flintml import registry

_SHARED = {name: entry.package for name, entry in registry.BY_CLASS_NAME.items() if entry.in_mllib}
_SHARED |= dict.fromkeys(registry.EVALUATORS, "evaluation")
# By module of pyspark.ml, the names of the classes that flintml has too.
REPLACED = {
    module: {name for name, package in _SHARED.items() if package == module}
    for module in _SHARED.values()
}
# For each module that is redirected, the one of REPLACED that defines its names.
_SOURCES = {f"pyspark.ml.{name}": name for name in REPLACED} | {"pyspark.ml": "pipeline"}

# These look stock classes up by name, to load or pickle them, or tell them from ours.
# importlib only asks whether a package has a name, and does so for flintml's own imports too.
_WANT_STOCK = {"pyspark", "flintml", "mlflow", "cloudpickle", "pickle", "importlib"}

_stock_classes: dict[type, type] = {}  # our classes that have been handed out, and the stock ones


def redirect() -> None:
    for name in _SOURCES:
        importlib.import_module(name).__class__ = _RedirectingModule


def restore() -> None:
    for name in _SOURCES:
        importlib.import_module(name).__class__ = ModuleType
    _stock_classes.clear()


def _is_user(caller: FrameType) -> bool:
    return str(caller.f_globals.get("__name__")).partition(".")[0] not in _WANT_STOCK


class _RedirectingModule(ModuleType):
    """The class of a ``pyspark.ml`` module that gives users flintml's classes."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        short = _SOURCES[super().__getattribute__("__name__")]
        if name not in REPLACED[short] or not _is_user(sys._getframe(1)):
            return found
        if getattr(found, "__module__", None) != f"pyspark.ml.{short}":
            return found  # The user has put something else there.
        ours = getattr(importlib.import_module(f"flintml.{short}"), name)
        if ours is not found and ours not in _stock_classes:
            ours.__class__, _stock_classes[ours] = _AcceptsStockInstances, found
        return ours


class _AcceptsStockInstances(ABCMeta):
    """A metaclass under which stock objects, as MLflow loads them, pass a script's ``isinstance``.

    ``ABCMeta.register`` would make them instances of our base classes, for our own code too.
    """

    def __instancecheck__(cls, instance: Any) -> bool:
        if super().__instancecheck__(instance):
            return True
        return (
            cls in _stock_classes
            and _is_user(sys._getframe(1))
            and isinstance(instance, _stock_classes[cls])
        )
