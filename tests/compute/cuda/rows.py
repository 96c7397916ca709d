"""Rows for the GPU's tests, and the comparison of its passes with the CPU's."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.losses import BinomialLoss, MultinomialLoss
from flintml.compute.weighted_sampling import CountMinSketch, SampleRequest

CPU = Cpu()


def make_blocks(rows, num_features, store="dense", dtype="f8", weighted=True, classes=2, parts=3):
    """The first column lies far from zero. "mixed" blocks are dense and sparse in turn."""
    rng = np.random.default_rng(num_features)
    x = rng.standard_normal((rows, num_features)).astype(dtype)
    x[rng.random(x.shape) > (0.9 if store == "dense" else min(0.5, 20 / num_features))] = 0
    x[:, 0] += 1e4
    y, w = 1.0 * rng.integers(classes, size=rows), rng.uniform(0.2, 3, rows) if weighted else None
    blocks = []
    for number, part in enumerate(np.array_split(np.arange(rows), min(parts, rows))):
        block = Block(x, y, w)[part]
        sparse = store == "sparse" or (store == "mixed" and number % 2)
        blocks.append(Block(csr_array(block.x), block.y, block.w) if sparse else block)
    return blocks


def assert_close(ours, expected):
    ours = ours.get() if hasattr(ours, "get") else ours
    assert_allclose(ours, expected, rtol=1e-10, atol=1e-11 * np.abs(expected).max())


def assert_same_sums(ours, expected):
    for name in ("origin", "scalars", "sums", "products"):
        assert_close(getattr(ours, name), getattr(expected, name))


def assert_same_derivatives(ours, cpu, loss, which="gradient"):
    origin = 1e4 * (np.arange(cpu.num_features) == 0)
    model = (
        np.random.default_rng(0).normal(size=(loss.outputs, cpu.num_features + 1))
        / cpu.num_features**0.5
    )
    passes = (getattr(shard.linear_passes(loss, origin), which) for shard in (ours, cpu))
    assert_close(*(run(model[:, :-1], model[:, -1]) for run in passes))


def assert_same_residual_sums(ours, cpu, k):
    passes = [shard.lloyd_pass(repeated=True) for shard in (ours, cpu)]
    for seed in range(2):
        centers = 0.5 * np.random.default_rng(seed).normal(size=(k, cpu.num_features))
        centers[:, 0] += 1e4
        sums, expected = passes[0](centers).get(), passes[1](centers)
        for part in (slice(1), slice(1, k + 1), slice(k + 1, None)):
            assert_close(sums[part], expected[part])


def assert_same_samples(ours, cpu):
    counts = cpu.count_copies()
    assert np.array_equal(ours.count_copies().get(), counts)
    excluded, away_from = np.empty(0, np.uint64), None
    for salt in np.arange(2, dtype=np.uint64):
        request = SampleRequest(7, salt, CountMinSketch(counts), excluded, away_from)
        chosen, expected = ours.sample_weighted(request), cpu.sample_weighted(request)
        assert np.array_equal(chosen.hashes, expected.hashes)
        assert np.array_equal(chosen.rows, expected.rows)
        assert_allclose(chosen.keys, expected.keys, rtol=1e-9)
        excluded, away_from = chosen.hashes[:-1], chosen.rows[:1] + 1


def assert_same_passes(ours, cpu):
    assert (ours.rows, ours.num_features) == (cpu.rows, cpu.num_features)
    assert ours.fingerprint == cpu.fingerprint % 2**64
    assert_same_derivatives(ours, cpu, BinomialLoss())
    assert_same_derivatives(ours, cpu, MultinomialLoss(2))
    assert_same_residual_sums(ours, cpu, k=5)
    assert_same_samples(ours, cpu)
