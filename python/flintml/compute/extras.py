"""Imports the libraries that only some estimators need."""

import importlib
from typing import Any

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
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        raise FlintError(f"Cannot import {library} ({error}). {_INSTALLS[library]}") from None
