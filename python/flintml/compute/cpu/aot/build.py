"""Compiles the package's kernels into a folder, on all cores. The wheel's build hook runs it."""

import argparse
import importlib
import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

from flintml.compute.cpu import jit
from flintml.compute.cpu.aot import loader
from flintml.compute.cpu.aot.targets import TARGETS

_DECLARATION = re.compile(r"^@(strict_)?kernel$", re.MULTILINE)
_MAX_PROCESSES = 8  # Each takes about 400 MB.


def find_kernels() -> dict[str, jit.CpuKernel]:
    """Import the modules that declare kernels, and return all kernels by name."""
    for path in sorted(loader.PACKAGE.rglob("*.py")):
        if _DECLARATION.search(path.read_text(encoding="utf-8")):
            parts = path.relative_to(loader.PACKAGE.parent).with_suffix("").parts
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
    return {kernel.name: kernel for kernel in jit.declared}


def build(folder: Path, patterns: str) -> None:
    """Write the object files of the kernels whose names match, and then their manifest."""
    # Numba must not optimize for the CPU that builds.
    os.environ.update(NUMBA_OPT="0", NUMBA_LOOP_VECTORIZE="0", NUMBA_DISABLE_INTEL_SVML="1")
    wanted = patterns.split(",")
    names = [name for name in find_kernels() if any(fnmatch(name, own) for own in wanted)]
    jit.prepare_numba()
    for target in TARGETS:
        (folder / target.name).mkdir(parents=True, exist_ok=True)
    processes = min(len(os.sched_getaffinity(0)), _MAX_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        list(pool.map(_compile, names, [folder] * len(names)))

    # Any module that a kernel's module imports may have given it a constant or a function.
    files = (Path(getattr(module, "__file__", None) or "") for module in sys.modules.values())
    own = (file for file in files if file.is_relative_to(loader.PACKAGE))
    sources = sorted({file.relative_to(loader.PACKAGE).as_posix() for file in own})
    manifest = {"kernels": names, "sources": sources, "digest": loader.digest(sources)}
    (folder / loader.MANIFEST).write_text(json.dumps(manifest, indent=1))


def _compile(name: str, folder: Path) -> None:
    from flintml.compute.cpu.aot.compiler import compile_kernel

    kernel = next(kernel for kernel in jit.declared if kernel.name == name)
    for signature in kernel.signatures:
        symbol = loader.symbol_of(name, signature)
        objects = compile_kernel(kernel, signature, symbol, TARGETS)
        for target, code in zip(TARGETS, objects, strict=True):
            (folder / target.name / f"{symbol}.o").write_bytes(code)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="?", default="*", help="for names, joined by commas")
    build(**vars(parser.parse_args()))
