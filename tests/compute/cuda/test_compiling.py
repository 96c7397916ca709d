"""Every kernel compiles for real GPUs. It needs none."""

import re

import pytest

from flintml.compute.cuda import checks
from flintml.compute.cuda.kernels import KernelModule
from flintml.compute.cuda.linear import team_for
from flintml.compute.losses import BinomialLoss
from tests.compute.cuda.devices import REAL_GPU
from tests.compute.cuda.disassembly import (
    ARCHITECTURES,
    CompileError,
    compile_for,
    disassemble,
    is_compare_and_swap,
    is_float64,
)
from tests.support.losses import LOSSES

pytestmark = pytest.mark.skipif(REAL_GPU, reason="it needs no GPU")

MODULES = [
    *checks.every_module(),
    *(KernelModule("fused", "float64", False, *team_for(n), BinomialLoss) for n in (1, 4096)),
]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_module_compiles(architecture):
    for module in MODULES:
        assert compile_for(module.source(), architecture), module


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_compiles(architecture):
    """In one form of rows for each file, which changes with the architecture."""
    for file in {module.file for module in MODULES}:
        forms = [module for module in MODULES if module.file == file]
        source = forms[ARCHITECTURES.index(architecture) % len(forms)].source()
        cubin = compile_for(source, architecture)
        for name in re.findall(r"^KERNEL void (\w+)", source, re.MULTILINE):
            assert f".text.{name}\0".encode() in cubin


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_compiles(loss):
    assert compile_for(KernelModule("losses", "float64", False, loss=loss).source(), "sm_80")


def test_a_compilers_complaint_is_an_error():
    with pytest.raises(CompileError, match="nonsense"):
        compile_for("nonsense", "sm_80")


def test_the_disassembly_shows_loops_and_what_they_hold():
    source = """
    extern "C" __global__ void nested(float* x, double* y, unsigned long long* z, int n) {
      __shared__ unsigned long long total;
      #pragma unroll 1
      for (int i = 0; i < n; ++i) {
        #pragma unroll 1
        for (int j = 0; j < i; ++j) x[j] *= x[i];
        y[i] *= y[n];
      }
      *z = atomicAdd(&total, z[threadIdx.x]);
    }"""
    kernel = disassemble(source, "sm_75")["nested"]

    def kinds(loops):
        return sorted((any(map(is_float64, x)), any(map(is_compare_and_swap, x))) for x in loops)

    assert kinds(kernel.innermost_loops()) == [(False, False), (False, True)]
    assert kinds(kernel.loops()) == [(False, False), (False, True), (True, False)]


@pytest.mark.in_ci("float32-sm_75", "float64-sm_89")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_kmeans_screens_its_centers_without_float64(dtype, architecture):
    """Only the recheck's sums of squares, which compare nothing, are left in float64."""
    pick = disassemble(KernelModule("nearest_dense", dtype, False).source(), architecture)["pick"]
    filters = [
        loop
        for loop in pick.innermost_loops()
        if any(re.match("[FD](SETP|MNMX)", line.opcode) for line in loop)
    ]
    assert filters and not any(is_float64(line) for loop in filters for line in loop)
