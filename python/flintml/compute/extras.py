"""Imports the libraries that only some estimators need."""

import contextlib
import importlib
from typing import Any

from flintml.compute.cuda.gpu import GpuError, load_cupy
from flintml.errors import FlintError

_RAPIDS = (
    'On every executor, run: pip install "{0}-cu12>=25.12" (for CUDA 13, {0}-cu13). '
    'Or set device="cpu".'
)
_INSTALLS = {
    "faiss": "On every executor, run: pip install faiss-cpu",
    "umap": "On the driver, run: pip install umap-learn",
    "cuml": _RAPIDS.format("cuml"),
    "cuvs": _RAPIDS.format("cuvs"),
}


def import_extra(module: str) -> Any:
    """Import an optional library, or raise an error that says how to install it."""
    library = module.partition(".")[0]
    if library in ("cuml", "cuvs"):  # They import CuPy, which needs a cache folder chosen first.
        with contextlib.suppress(GpuError):  # The library's own import says what is missing.
            load_cupy()
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FlintError(f"Cannot import {library} ({error}). {_INSTALLS[library]}") from None
