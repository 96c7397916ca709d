"""Trees are binned on the GPU, and their exact sums need no compare-and-swap loop."""

import numpy as np
import pytest

from flintml.compute.cpu.trees import binning
from flintml.compute.cuda import binning as device_binning
from flintml.compute.cuda.kernels import KernelModule
from flintml.solvers.trees.settings import TreeSettings
from tests.compute.cuda.devices import REAL_GPU
from tests.compute.cuda.disassembly import ARCHITECTURES, disassemble, is_compare_and_swap
from tests.solvers.layouts import Layout
from tests.solvers.trees.fitting import assert_same_bits, fit, table


@pytest.mark.skipif(REAL_GPU, reason="it needs no GPU")
@pytest.mark.in_ci("sm_75-*", "*-dense")
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_kernel_has_a_compare_and_swap_loop(architecture, sparse):
    kernels = disassemble(KernelModule("trees", "uint8", sparse).source(), architecture)
    for name, kernel in kernels.items():
        assert not any(map(is_compare_and_swap, kernel.instructions)), name
    for name in ("dense_histograms", "bag_rows", "sum_leaves", "boost"):
        shared = {i.opcode for i in kernels[name].instructions if i.opcode.startswith("ATOMS")}
        assert shared and not any("64" in opcode for opcode in shared), name


@pytest.mark.parametrize(
    "storage", [("dense",), ("sparse",), ("sparse", "dense", "dense")], ids=str
)
@pytest.mark.parametrize(
    ("shape", "bins", "dtype"),
    [({}, 32, np.float32), ({}, 300, float), ({"num_features": 60, "density": 0.05}, 32, float)],
    ids=["bytes", "two-bytes", "few-values"],
)
def test_the_gpu_bins_every_row_as_the_cpu_does(monkeypatch, storage, shape, bins, dtype):
    (x, y, _), settings = table(rows=600, **shape), TreeSettings(max_bins=bins)
    expected = fit(settings, x, y, layout=Layout(cuda=False))
    monkeypatch.delattr(binning.BinEdges, "bin")
    monkeypatch.setattr(device_binning, "_STREAMED_BYTES", 10_000)
    layout = Layout(storage=storage, dtype=dtype, blocks_per_rank=11, cuda=True)
    assert_same_bits(fit(settings, x, y, layout=layout), expected)
