"""Rows to search, the search jobs without Spark, and comparisons with brute force."""

import itertools

import numpy as np
import pyarrow as pa
from scipy.spatial.distance import cdist

from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.neighbors.index_params import IndexParams
from flintml.formats.batches import read_stream, write_stream
from flintml.solvers.base import no_progress
from flintml.solvers.neighbors import jobs
from tests.support.ranks import run_ranks

ALGORITHMS = ["ivfflat", "ivfpq", "cagra"]


def deal(x, ids, shares, store=np.asarray):
    """Each rank's blocks, of shuffled rows."""
    order = np.random.default_rng(len(shares)).permutation(len(x))
    ranks = np.split(order, np.cumsum(shares)[:-1] * len(x) // sum(shares))
    blocks = ([rows for rows in np.array_split(rank, 2) if len(rows)] for rank in ranks)
    return [[Block(store(x[rows]), ids=ids.take(rows)) for rows in rank] for rank in blocks]


def numbered(x):
    return pa.array(np.arange(len(x)))


def run(job, inputs, options, device):
    def rank(comm):
        own = {name: list(ranks[comm.rank]) for name, ranks in inputs.items()}
        with device() as opened:
            batches = job(own, comm, opened, options, no_progress)
        return [read_stream(write_stream(batch)) for batch in batches]

    return run_ranks(len(next(iter(inputs.values()))), rank)


def by_query(outputs):
    table = pa.Table.from_batches(itertools.chain(*outputs)).sort_by("query")
    return table["items"].to_pylist(), table["distances"].to_pylist()


def exactly(items, queries, k, shares=((1,), (1,)), stores=(np.asarray,) * 2, device=Cpu):
    inputs = {
        name: deal(x, numbered(x), *layout)
        for name, x, *layout in zip(
            ("items", "queries"), (items, queries), shares, stores, strict=True
        )
    }
    return by_query(run(jobs.search_exactly, inputs, jobs.SearchSettings(k, "id", False), device))


def approximately(items, queries, k, device, algorithm, metric="euclidean", **params):
    """Built on three ranks, and searched on two."""
    index_params = IndexParams.read(algorithm, metric, params)
    options = jobs.SearchSettings(k, "id", False, index_params=index_params)
    inputs = {"items": deal(items, numbered(items), (1, 0, 1))}
    first, _, last = run(jobs.build_indexes, inputs, options, device)
    inputs = {"indexes": [first + last, []], "queries": deal(queries, numbered(queries), (1, 2))}
    return by_query(run(jobs.search_indexes, inputs, options, device))


def assert_brute_force(found, items, queries, k):
    """A tie goes to the lower id."""
    distances = cdist(queries, items)
    wanted = distances.argsort(axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(found[0], wanted)
    np.testing.assert_allclose(found[1], np.take_along_axis(distances, wanted, 1), rtol=1e-13)


def clusters(rows, num_features=24, seed=0):
    centers = np.random.default_rng(99).normal(size=(12, num_features))
    rng = np.random.default_rng(seed)
    return centers[rng.integers(12, size=rows)] + 0.8 * rng.normal(size=(rows, num_features))


def scores_of(metric, queries, items):
    if metric == "inner_product":
        return queries @ items.T
    return cdist(queries, items, {"l2": "euclidean"}.get(metric, metric))


def recall(ids, items, queries, metric="euclidean", slack=0):
    """Either of two items at the same distance will do."""
    scores = scores_of(metric, queries, items) * (-1 if metric == "inner_product" else 1)
    k = len(ids[0])
    worst = np.partition(scores, k - 1)[:, k - 1 : k]
    return (np.take_along_axis(scores, np.array(ids), 1) <= worst + slack * abs(worst)).mean()
