"""Gives flintml's classes to code that imports them from ``pyspark.ml``.

Installing imports nothing large, since a script may set up its environment before NumPy or pyspark.
"""

import sys

from flintml.redirect import names
from flintml.redirect.imports import AfterImport


def install() -> None:
    """Redirect ``pyspark.ml`` now if it is imported, and otherwise as soon as it is."""
    if _hook not in sys.meta_path:
        sys.meta_path.insert(0, _hook)
    if "pyspark.ml" in sys.modules:
        _adapt()


def uninstall() -> None:
    """Remove the import hook, and restore pyspark's names and fits."""
    if _hook not in sys.meta_path:
        return
    sys.meta_path.remove(_hook)
    if "pyspark.ml" in sys.modules:
        from flintml.redirect import fits

        names.restore()
        fits.unwrap_all()


def _adapt() -> None:
    from flintml.redirect import fits

    names.redirect()
    fits.wrap_all()


_hook = AfterImport({"pyspark.ml"}, _adapt)
