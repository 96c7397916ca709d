"""A kernel that goes wrong is never used."""

import re
from pathlib import Path

import numpy as np
import pytest

from flintml.compute.cuda import checks, kernels
from flintml.compute.cuda.kernels import KernelModule
from flintml.compute.losses import BinomialLoss
from flintml.errors import FlintError
from tests.compute.cuda.rows import CPU, assert_same_derivatives, make_blocks

SOURCE = Path(kernels.__file__).with_name("source")
MODULES = list(checks.every_module())
KERNELS = [
    (file.stem, name)
    for file in sorted(SOURCE.glob("*.cu"))
    for name in re.findall(r"^KERNEL void (\w+)", file.read_text(), re.MULTILINE)
]


def test_every_kernel_has_a_self_test_and_passes_it(cuda):
    tried = {(module.file, name) for module in MODULES for name in cuda.kernels.verify(module)}
    assert tried == set(KERNELS)


@pytest.mark.parametrize(("file", "name"), KERNELS)
def test_a_kernel_that_does_nothing_fails_its_self_test(cuda, monkeypatch, file, name):
    module = next(
        module for module in MODULES if module.file == file and name in cuda.kernels.verify(module)
    )
    monkeypatch.delitem(kernels._verified, (0, module))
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
        cuda.kernels.verify(module)


def test_a_slightly_wrong_kernel_is_an_error_each_time_and_never_a_result(cuda, monkeypatch):
    blocks, source = make_blocks(50, 33), KernelModule.source
    shards = cuda.hold(blocks), CPU.hold(blocks)
    monkeypatch.setattr(kernels, "_verified", {})
    monkeypatch.setattr(
        KernelModule, "source", lambda u: source(u).replace("(1 + small);", "(1.000001 + small);")
    )
    for _ in range(2):
        with pytest.raises(FlintError, match=r"fused\.cu do not give .* dense float64"):
            assert_same_derivatives(*shards, BinomialLoss())


def test_a_kernel_that_does_not_compile_says_what_to_do(cuda, monkeypatch):
    monkeypatch.setattr(kernels, "_verified", {})
    monkeypatch.setattr(KernelModule, "source", lambda module: "nonsense")
    with pytest.raises(FlintError, match=r'(?s)hash_rows cannot be built.*nonsense.*device="cpu"'):
        cuda.hold(make_blocks(5, 2))
