"""Every kernel compiles for real GPUs, and one that goes wrong is never used."""

import ctypes
import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

from flintml.compute.cuda import checks, kernels
from flintml.compute.cuda.kernels import Unit
from flintml.compute.cuda.linear import team_for
from flintml.compute.losses import BinomialLoss
from flintml.errors import FlintError
from tests.gpu.devices import REAL_GPU
from tests.gpu.rows import HOST, assert_same_derivatives, make_blocks

SOURCE = Path(kernels.__file__).with_name("source")
UNITS = list(checks.every_unit())
KERNELS = [
    (file.stem, name)
    for file in sorted(SOURCE.glob("*.cu"))
    for name in re.findall(r"^KERNEL void (\w+)", file.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def nvrtc():
    folders = importlib.util.find_spec("nvidia").submodule_search_locations
    library = next(file for folder in folders for file in Path(folder).rglob("libnvrtc.so.*"))
    ctypes.CDLL(str(next(library.parent.glob("libnvrtc-builtins.so.*"))))
    return ctypes.CDLL(str(library))


def compile_for(nvrtc, architecture, source):
    """Whether it gave machine code, and the compiler's complaints."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
    unused = b"--diag-suppress=177"  # No unit needs all that the headers declare.
    options = (ctypes.c_char_p * 2)(f"--gpu-architecture={architecture}".encode(), unused)
    failed = nvrtc.nvrtcCompileProgram(program, 2, options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return not failed and size.value > 0, log.value.decode()


@pytest.mark.skipif(REAL_GPU, reason="it needs no GPU")
@pytest.mark.parametrize(
    "architecture", [pytest.param("sm_75", marks=pytest.mark.slow), "sm_80", "sm_90"]
)
def test_every_kernel_compiles_with_nvrtc(nvrtc, architecture):
    assert {unit.file for unit in UNITS} == {file for file, _ in KERNELS}
    extremes = [Unit("fused", "float64", False, *team_for(width)) for width in (1, 4096)]
    for unit in UNITS + extremes:
        if architecture == "sm_80" or unit.file == "gram":  # Only it differs by architecture.
            assert compile_for(nvrtc, architecture, unit.source()) == (True, ""), unit
    assert not compile_for(nvrtc, architecture, UNITS[0].source() + "nonsense")[0]


def test_every_kernel_has_a_trial_and_passes_it(cuda):
    tried = {(unit.file, name) for unit in UNITS for name in cuda.kernels.trust(unit)}
    assert tried == set(KERNELS)


@pytest.mark.parametrize(("file", "name"), KERNELS)
def test_a_kernel_that_does_nothing_fails_its_trial(cuda, monkeypatch, file, name):
    unit = next(unit for unit in UNITS if unit.file == file and name in cuda.kernels.trust(unit))
    monkeypatch.delitem(kernels._trusted, (0, unit))
    gpu, compile_, rng = cuda.gpu, cuda.gpu.compile, np.random.default_rng(0)

    def junk(shape, dtype=float):
        """Integers are zeros, so that the kernels that follow find no wild index."""
        gpu.write(array := gpu.zeros(shape, dtype), rng.random(shape).astype(dtype))
        return array

    def without_it(source):
        find = compile_(source)
        return lambda wanted: (lambda *_: None) if wanted == name else find(wanted)

    monkeypatch.setattr(gpu, "empty", junk)
    monkeypatch.setattr(gpu, "compile", without_it)
    with pytest.raises(FlintError, match=f"{file}.cu do not give the CPU's result"):
        cuda.kernels.trust(unit)


def test_a_slightly_wrong_kernel_is_an_error_each_time_and_never_a_result(cuda, monkeypatch):
    blocks, source = make_blocks(50, 33), Unit.source
    shards = cuda.hold(blocks), HOST.hold(blocks)
    monkeypatch.setattr(kernels, "_trusted", {})
    monkeypatch.setattr(
        Unit, "source", lambda u: source(u).replace("(1 + small);", "(1.000001 + small);")
    )
    for _ in range(2):
        with pytest.raises(FlintError, match=r"fused\.cu do not give .* dense float64"):
            assert_same_derivatives(*shards, BinomialLoss())


def test_a_kernel_that_does_not_compile_says_what_to_do(cuda, monkeypatch):
    monkeypatch.setattr(kernels, "_trusted", {})
    monkeypatch.setattr(Unit, "source", lambda unit: "nonsense")
    with pytest.raises(FlintError, match=r'(?s)hash_rows cannot be built.*nonsense.*device="cpu"'):
        cuda.hold(make_blocks(5, 2))
