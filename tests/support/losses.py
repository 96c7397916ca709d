"""Every loss, including those that lie beside their solvers."""

import importlib
import pkgutil

from flintml.compute.losses import known_losses
from flintml.solvers import linear

for module in pkgutil.iter_modules(linear.__path__):
    importlib.import_module(f"{linear.__name__}.{module.name}")

LOSSES = known_losses()
