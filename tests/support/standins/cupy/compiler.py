"""Builds CUDA source for the CPU, with shim.hpp in place of the GPU."""

import ctypes
import fcntl
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from . import cuda

SHIM = Path(__file__).with_name("shim.hpp")
CACHE = Path(__file__).parents[4] / ".pytest_cache" / "kernels"
COMPILER = [
    *("g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-x", "c++"),
    "-U_FORTIFY_SOURCE",  # It refuses a longjmp to another stack.
    "-fno-gnu-unique",  # Otherwise all modules would share a function's __shared__ arrays.
]
FAULTS = {1: "got arguments of the wrong sizes", 2: "has threads that wait for each other"}


class RawModule:
    def __init__(self, code):
        names = re.findall(r"^KERNEL void (\w+)\(", code, re.MULTILINE)
        self._source = SHIM.read_text() + code + "".join(f"LAUNCHER({name})\n" for name in names)
        self._library = None

    def get_function(self, name):
        self._library = self._library or ctypes.CDLL(str(_build(self._source)))
        launcher = self._library[f"launch_{name}"]

        def launch(grid, block, arguments):
            assert grid[0] > 0
            cuda.log(f"launch {name}")
            values = [np.array(argument) for argument in arguments]
            assert all(value.size == 1 for value in values)
            addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            kinds = "".join(f"{_kind(value)}{value.nbytes}," for value in values)
            if fault := launcher(*grid, *block, addresses, kinds.encode()):
                raise RuntimeError(f"The kernel {name} {FAULTS[fault]}: {kinds}")

        return launch


def _kind(value):
    return {"f": "f", "V": "s"}.get(value.dtype.kind, "i")


def _build(source):
    library = CACHE / f"{hashlib.sha256((str(COMPILER) + source).encode()).hexdigest()[:24]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Ranks all ask at once, and one compiler is enough.
        if library.exists():
            return library
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            command = [*COMPILER, "-", "-o", f"{folder}/new.so"]
            done = subprocess.run(command, input=source, text=True, capture_output=True)
            if done.returncode:
                raise RuntimeError(done.stderr)
            os.replace(f"{folder}/new.so", library)
    return library
