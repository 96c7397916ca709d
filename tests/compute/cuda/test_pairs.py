"""DBSCAN's pair filter on a GPU works in float32, and is never wrong where it is sure."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from flintml.compute.cuda.pairs import CudaPairFilter, _unpack
from flintml.compute.dbscan import tiles
from tests.compute.cuda.devices import REAL_GPU
from tests.compute.cuda.disassembly import ARCHITECTURES, disassemble, is_float64
from tests.solvers.dbscan import fitting as dbscan
from tests.solvers.layouts import Layout
from tests.solvers.spoiling import SPOILERS, spoil

forms = pytest.mark.parametrize("form", [np.asarray, csr_array], ids=["dense", "sparse"])


def near_and_sure(cuda, x, eps, form):
    """Masks of the pairs that may be near, and of those that surely are."""
    i, j, is_sure = CudaPairFilter(cuda.kernels).against(form(x), eps**2)(form(x))
    near, sure = np.zeros((2, len(x), len(x)), bool)
    near[i, j], sure[i, j] = True, is_sure
    truth = cdist(x, x, "sqeuclidean") <= eps**2
    assert (near >= truth).all() and (sure <= truth).all()
    return near, sure


@forms
@pytest.mark.parametrize("spoiler", SPOILERS)
def test_no_verdict_on_spoiled_rows_is_wrong(cuda, form, spoiler):
    x = spoil(dbscan.blobs(70, 12), SPOILERS[spoiler], 0).x
    near_and_sure(cuda, x, np.median(np.sort(cdist(x, x))[:, 4]), form)


@forms
@pytest.mark.parametrize(
    ("num_features", "offset"), [(3, 0), (3, 1e3), (3, 1e6), (3, 1e30), (500, 0)]
)
def test_distances_that_float32_cannot_tell_from_eps(cuda, form, num_features, offset):
    rng = np.random.default_rng(0)
    starts, steps = rng.normal(size=(2, 50, num_features))
    steps *= (1 + 1e-9 * rng.normal(size=(50, 1))) / np.linalg.norm(steps, axis=1, keepdims=True)
    near_and_sure(cuda, np.vstack([starts * offset, starts * offset + 0.3 * steps]), 0.3, form)


@pytest.mark.parametrize(("form", "mean"), [(np.asarray, 1e9), (csr_array, 0)])
def test_few_pairs_are_left_to_the_host(cuda, form, mean):
    near, sure = near_and_sure(cuda, dbscan.blobs(150, 16) + mean, 4, form)
    assert sure.sum() > 500 and (near & ~sure).sum() < 5


@pytest.mark.parametrize("share", [0, 0.02, 1])
def test_marks_unpack_to_their_pairs_in_order(share):
    rng = np.random.default_rng(0)
    near = rng.random((7, 96)) < share
    sure = near & (rng.random(near.shape) < 0.5)
    words = [np.packbits(mask, axis=1, bitorder="little").view(np.uint32) for mask in (near, sure)]
    found = _unpack(np.stack(words, axis=2))
    assert [part.tolist() for part in found] == [
        part.tolist() for part in (*near.nonzero(), sure[near])
    ]


@pytest.mark.parametrize("num_features", [32, 768])
def test_a_rounded_query_meets_many_items_within_the_default_budget(num_features):
    assert tiles._fit_shape(CudaPairFilter.shape, num_features, 1024e6)[1] >= 8192


def test_a_long_tile_is_first_counted_in_parts(cuda, monkeypatch):
    monkeypatch.setattr(tiles, "_HOME_ROWS", 16)
    x, pair_filter, met = dbscan.blobs(70, 12), CudaPairFilter(cuda.kernels), []
    against = pair_filter.against
    pair_filter.against = lambda items, limit: met.append(len(items)) or against(items, limit)
    limit = np.median(cdist(x, x, "sqeuclidean")) * 0.99
    index = tiles.TiledIndex(x, limit, pair_filter, 10**9)
    counts = (cdist(index.x, index.x, "sqeuclidean") <= limit).sum(axis=1)
    assert np.array_equal(np.minimum(index.count_own(8), 8), np.minimum(counts, 8))
    assert met[:5] == [16, 16, 16, 16, 6]


@pytest.mark.parametrize("route", ["dense", "sparse"])
def test_close_calls_are_decided_in_float64(route):
    x = np.argwhere(np.random.default_rng(0).random((14, 14)) < 0.65) * 0.1
    labels = dbscan.fit(x, 0.1, 3, Layout(cuda=True), route)
    assert dbscan.assert_as_scikit_learn(labels, x, 0.1, 3) > 5


@pytest.mark.skipif(REAL_GPU, reason="it needs no GPU")
@pytest.mark.in_ci("*sm_75*")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_kernel_has_no_float64(cuda, monkeypatch, architecture, sparse):
    launched = []
    monkeypatch.setattr(cuda.kernels, "launch", lambda *given: launched.append(given[:2]))
    x = csr_array(np.eye(3)) if sparse else np.eye(3)
    monkeypatch.setattr(cuda.gpu, "empty", cuda.gpu.zeros)
    CudaPairFilter(cuda.kernels).against(x, 1.0)(x)
    ((module, name),) = launched
    kernel = disassemble(module.source(), architecture)[name]
    assert any(line.opcode.startswith("FFMA") for loop in kernel.innermost_loops() for line in loop)
    assert not any(map(is_float64, kernel.instructions))
