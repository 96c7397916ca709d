"""The GPU under test: a real one with FLINTML_TEST_GPU=1, and otherwise the stand-in."""

import os

from flintml.compute.cuda import Cuda, gpu

REAL_GPU = os.environ.get("FLINTML_TEST_GPU") == "1"
GPU_BY_DEFAULT = "FLINTML_TEST_GPU" in os.environ  # "stand-in" rehearses a run on a real one.


def open_gpu(**options):
    if not REAL_GPU:
        from tests.support.standins import cupy

        # Not through sys.modules, where a Spark test in this process would find a GPU.
        gpu.load_cupy = lambda: cupy
    return Cuda(0, **options)
