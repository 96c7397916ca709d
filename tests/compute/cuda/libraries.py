"""cuML and cuVS: the real ones with FLINTML_TEST_GPU=1, and otherwise the stand-ins."""

import importlib
import sys

import pytest

from tests.compute.cuda.devices import REAL_GPU


def use_library(monkeypatch, *modules):
    """Make these importable until the test ends."""
    for name in modules:
        if REAL_GPU:
            pytest.importorskip(name, reason=f"not run: {name} is not installed")
        else:
            standin = importlib.import_module(f"tests.support.standins.{name}")
            monkeypatch.setitem(sys.modules, name, standin)
