"""Makes Spark's Python workers cheap, where this folder is on their path.

A stock worker compiles pyspark from a zip and imports everything anew. Around each task it then
reads every archive's index again, and walks all its objects for garbage.
"""

import gc
import importlib
import os
import sys

# Not flintml, so that workers still import just what their tasks ask for.
PRELOADED = ["pyspark.worker", "pyspark.ml", "pandas", "pyarrow", "scipy.linalg", "scipy.sparse"]

if "pyspark.daemon" in sys.orig_argv:
    sys.path[:] = [path for path in sys.path if not path.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    for name in PRELOADED:
        importlib.import_module(name)
    import numba.core.registry
    import numpy.random

    numba.core.registry.cpu_target.target_context.refresh()  # Otherwise part of the first kernel.
    os.register_at_fork(after_in_child=numpy.random.seed)  # Ranks must not agree by accident.
    gc.freeze()
