"""What cuVS would refuse or overflow on never reaches it."""

import numpy as np
import pytest

from flintml.compute.cpu import Cpu
from flintml.compute.neighbors.approximate import build_index
from flintml.compute.neighbors.index_params import IndexParams
from flintml.errors import InvalidParamError
from tests.compute.cuda.libraries import use_library
from tests.solvers.neighbors.searching import clusters, recall

REFUSED = [
    ({"M": 3, "n_bits": 5}, "multiple of 8. Got 3 × 5"),
    ({"internal_distance_dtype": "float16", "lut_dtype": "float32"}, "needs the lut_dtype"),
]


@pytest.fixture(autouse=True)
def cuvs(monkeypatch):
    names = "brute_force", "ivf_flat", "ivf_pq", "cagra"
    use_library(monkeypatch, *(f"cuvs.neighbors.{name}" for name in names))


def assert_the_index_serves(device, items, queries, algorithm, params):
    index = build_index(
        items, np.arange(len(items)), IndexParams.read(algorithm, "l2", params), device
    )
    index.tune(queries, 5)
    assert index.effort is not None, "it gave way to exact search"
    assert recall(index.search(queries, 5).rows, items, queries) >= 0.95


@pytest.mark.parametrize(
    "params", [{"n_bits": 5}, {"M": 4, "n_bits": 6}, {"internal_distance_dtype": "float16"}]
)
def test_what_is_left_out_suits_what_is_given(cuda, params):
    assert_the_index_serves(cuda, clusters(1400, 3), clusters(30, 3, seed=1), "ivfpq", params)


@pytest.mark.parametrize(("params", "complaint"), REFUSED)
def test_params_that_only_faiss_takes(cuda, params, complaint):
    case = clusters(1400, 6), clusters(30, 6, seed=1), "ivfpq", params
    with pytest.raises(InvalidParamError, match=complaint):
        assert_the_index_serves(cuda, *case)
    pytest.importorskip("faiss", reason="not run: faiss is not installed")
    assert_the_index_serves(Cpu(), *case)


@pytest.mark.parametrize("build_algo", ["nn_descent", "ivf_pq"])
def test_far_rows_overflow_no_float16_in_a_graphs_build(cuda, build_algo):
    items, params = clusters(1400), {"build_algo": build_algo}
    items[:3, 0] = 1e3, -1e6, 1e30
    assert_the_index_serves(cuda, items, clusters(30, seed=1), "cagra", params)
