"""Hessians from samples of the rows save work on large data, and never change the optimum."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from flintml.compute.block import Block
from flintml.compute.cpu.columns import sum_columns
from flintml.compute.cpu.linear import CpuLinearPasses
from flintml.compute.cpu.sampling import thin_out
from flintml.compute.cpu.shard import CpuShard
from flintml.compute.cuda import checks
from flintml.compute.cuda.linear import CudaLinearPasses
from flintml.compute.folds import Folds
from flintml.compute.losses import BinomialLoss, MultinomialLoss
from flintml.solvers.linear import iterative
from flintml.solvers.linear.logistic import LogisticSettings
from tests.solvers.grids import fit_linear_grid
from tests.solvers.layouts import LAYOUTS, MIXED, PLAIN, random_rows, random_weights
from tests.solvers.linear.logistic import fit, labelled

ROWS = 12_000


@pytest.fixture(autouse=True)
def strides(monkeypatch):
    """Treats small data as large, and lists the stride of each Hessian that a rank sums."""
    monkeypatch.setattr(iterative, "_MIN_SAMPLED_VALUES", 0)
    monkeypatch.setattr(iterative, "_CHEAP_HESSIAN", 0)
    seen = []
    for passes in (CpuLinearPasses, CudaLinearPasses):

        def noting(self, coefficients, intercepts, stride=1, hessian=passes.hessian):
            seen.append(stride)
            return hessian(self, coefficients, intercepts, stride)

        monkeypatch.setattr(passes, "hessian", noting)

    def unnoted(*given, check=checks.check):  # A kernel's self-test sums Hessians too.
        count = len(seen)
        check(*given)
        del seen[count:]

    monkeypatch.setattr(checks, "check", unnoted)
    return seen


def assert_as_with_exact_hessians(x, y, w=None, layout=PLAIN, **options):
    model = fit(x, y, w, layout, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(iterative, "_first_stride", lambda *shape: 1)
        patch.setattr(iterative, "_hessian_lifetime", lambda *shape: 1)
        expected = fit(x, y, w, **options | {"tol": 1e-10})
    assert model.convergence.converged and model.convergence.iterations < 30
    assert_allclose(
        model.predictor.coefficients, expected.predictor.coefficients, rtol=1e-4, atol=1e-5
    )
    assert_allclose(model.predictor.intercepts, expected.predictor.intercepts, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("layout", ["threads", "mixed-ranks", "float32"])
@pytest.mark.parametrize(("classes", "elastic_net"), [(2, 0.0), (3, 0.5)])
def test_any_layout(layout, classes, elastic_net):
    x, y = labelled(classes, ROWS)
    options = {"reg_param": 0.001, "elastic_net": elastic_net}
    assert_as_with_exact_hessians(x, y, random_weights(ROWS), LAYOUTS[layout], **options)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_gpu_samples_too(strides, classes):
    assert_as_with_exact_hessians(*labelled(classes, 1500), layout=LAYOUTS["cuda"], reg_param=0.001)
    assert strides[0] > 1


def _rare_columns(x, y):
    return np.c_[x, np.arange(ROWS)[:, None] % 2000 == np.arange(1, 6)], y


def _rare_difference(x, y):
    return np.c_[x, x[:, 0] + (np.arange(ROWS) % 1000 == 3)], y


AWKWARD = {
    "rare-columns": _rare_columns,
    "rare-difference": _rare_difference,
    "heavy-tails": lambda x, y: (np.c_[x, np.random.default_rng(0).standard_cauchy(ROWS)], y),
    "sorted": lambda x, y: (x[np.argsort(y)], np.sort(y)),
    "almost-separable": lambda x, y: (x, x[:, 0] + y / 20 > 1),
    "twins": lambda x, y: (np.c_[x, x[:, 0]], y),
}


@pytest.mark.parametrize("change", AWKWARD.values(), ids=AWKWARD)
@pytest.mark.parametrize("classes", [2, 5])
def test_rows_that_a_sample_misjudges(change, classes):
    x, y = change(*labelled(classes, ROWS))
    assert_as_with_exact_hessians(x, y, reg_param=1e-6)


def test_many_classes_need_no_exact_hessian(strides):
    x = random_rows(ROWS, 6)
    y = np.argsort(np.argsort(x[:, 0] + np.random.default_rng(1).normal(size=ROWS))) * 10 // ROWS
    assert fit(x, y, reg_param=1e-4).convergence.iterations < 20
    assert min(strides) > 1
    assert_as_with_exact_hessians(x, y, reg_param=1e-4)


@pytest.mark.parametrize("storage", [np.asarray, csr_array])
@pytest.mark.parametrize(("stride", "tolerance"), [(1, 1e-10), (2, 0.2)])
def test_a_softmax_hessian_is_near_the_formula_even_for_a_rare_class(storage, stride, tolerance):
    rng, w = np.random.default_rng(0), random_weights(ROWS)
    x = rng.normal(size=(ROWS, 8)) * (rng.random((ROWS, 8)) < 0.15)
    model, intercepts = rng.normal(size=(4, 8)) / 3, np.array([0.0, 1.0, -1.0, -12.0])
    shard, loss = CpuShard([Block(storage(x), np.zeros(ROWS), w)]), MultinomialLoss(4)
    triangles = shard.linear_passes(loss, np.zeros(8)).hessian(model, intercepts, stride)

    p, rows = loss.hessian(x @ model.T + intercepts, np.zeros(ROWS)), np.c_[x, np.ones(ROWS)]
    for k, m, triangle in zip(*np.tril_indices(4), triangles, strict=True):
        expected = np.tril(rows.T * (w * p[:, k] * ((k == m) - p[:, m])) @ rows)
        own_class = min(w @ (p[:, c] * (1 - p[:, c])) for c in (k, m))
        assert_allclose(triangle, expected, rtol=tolerance, atol=tolerance * own_class / 4)


@pytest.mark.parametrize(
    ("limit", "sampled"), [({}, True), ({"max_iter": 5}, False), ({"tol": 0.01}, False)]
)
def test_only_a_fit_that_will_settle_samples(strides, limit, sampled):
    fit(*labelled(2, ROWS), **limit)
    assert strides and all((stride > 1) == sampled for stride in strides)


def test_a_grid_keeps_its_hessians(strides):
    def work(blocks, comm, device):
        folds = Folds(((block, np.zeros(len(block))) for block in blocks), 1, device)
        return fit_linear_grid(folds, comm, [0], [LogisticSettings(r) for r in reg_params])

    (x, y), reg_params = labelled(2, ROWS), np.linspace(0.001, 0.01, 10)
    models = PLAIN.run(work, x, y.astype(float))[0]
    assert len(strides) < len(reg_params)
    for model, reg_param in zip(models, reg_params, strict=True):
        assert_allclose(
            model.predictor.coefficients,
            fit(x, y, reg_param=reg_param).predictor.coefficients,
            atol=1e-5,
        )


@pytest.mark.parametrize("classes", [2, 4])
def test_the_same_layout_gives_the_same_bits_on_cpus(classes):
    layout = dataclasses.replace(MIXED, cuda=False)  # A GPU's atomic sums come in any order.
    first, second = (fit(*labelled(classes, ROWS), layout=layout) for _ in range(2))
    assert np.array_equal(first.predictor.coefficients, second.predictor.coefficients)


def test_a_sample_takes_every_phase_of_periodic_rows():
    blocks = enumerate([Block(np.c_[np.arange(64.0) % 8])] * 80)
    taken = np.concatenate([block.x[:, 0] for block in thin_out(blocks, 8)])
    assert len(taken) == 640
    assert_allclose(np.bincount(taken.astype(int)), 80, rtol=0.2)


@pytest.mark.parametrize("rows", [1, 2, 5, 7, 3000])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_fused_pass_counts_each_row_once(rows, weighted):
    x, y, w = random_rows(rows, 9), np.arange(rows) % 2.0, random_weights(rows, weighted)
    block, model = Block(x.astype(np.float32), y, w), np.linspace(-0.1, 0.1, 9)[None]
    sums = CpuShard([block]).linear_passes(BinomialLoss(), np.zeros(9)).gradient(model, [0.2])
    losses, slopes = BinomialLoss().value_and_gradient(x @ model.T + 0.2, y)
    assert_allclose(sums, block.weights @ np.c_[losses, slopes * x, slopes], rtol=1e-11)


def test_threads_sum_the_gram_matrix_as_one_does_and_repeatably():
    x, y, w = random_rows(400, 64) + 100, np.arange(400.0), random_weights(400)

    blocks = [Block(x[rows], y[rows], w[rows]) for rows in np.split(np.arange(400), 20)]
    alone, shared, again = (sum_columns(blocks, True, threads) for threads in (1, 3, 3))
    for name in "scalars", "sums", "products":
        assert_allclose(getattr(shared, name), getattr(alone, name), rtol=1e-9)
        assert np.array_equal(getattr(shared, name), getattr(again, name))
