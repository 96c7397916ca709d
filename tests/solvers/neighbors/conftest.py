"""The devices on which searches are tested."""

import pytest

from flintml.compute.cpu import Cpu
from tests.compute.cuda.devices import open_gpu
from tests.compute.cuda.libraries import use_library


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cpu":
        pytest.importorskip("faiss", reason="not run: faiss is not installed")
        return Cpu
    names = "brute_force", "ivf_flat", "ivf_pq", "cagra"
    use_library(monkeypatch, *(f"cuvs.neighbors.{name}" for name in names))
    return open_gpu
