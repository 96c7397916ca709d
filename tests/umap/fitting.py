"""UMAP's steps without Spark."""

import dataclasses

import numpy as np

from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.predictors.umap.metric import Metric
from flintml.predictors.umap.settings import LayoutSettings
from flintml.solvers.base import no_progress
from flintml.solvers.umap.graph import find_graph
from flintml.solvers.umap.settings import GraphSettings, fit_curve
from tests.support.ranks import run_ranks

_USUAL = LayoutSettings(15, 2, None, 1.0, "spectral", 1.0, 1.0, 1.0, 5, *fit_curve(0.1, 1.0), 0)


def layout_settings(**changes):
    return dataclasses.replace(_USUAL, **changes)


def graph_batches(x, y=None, cuts=(), n_neighbors=15, metric="euclidean", p=2.0, **options):
    """What the ranks put out. Each gets the rows between two ``cuts``, in blocks of 40."""
    settings = GraphSettings(n_neighbors, Metric(metric, p), **options)
    ends, rows = [0, *cuts, x.shape[0]], Block(x, y)

    def work(comm):
        own = rows[ends[comm.rank] : ends[comm.rank + 1]]
        blocks = [own[start : start + 40] for start in range(0, len(own), 40)]
        return list(find_graph({"rows": blocks}, comm, Cpu(), settings, no_progress))

    return [batch for batches in run_ranks(len(ends) - 1, work) for batch in batches]


def blobs(count, rows_each, num_features=5, apart=30.0):
    """Rows in clusters that no neighbor list leaves, and their clusters' numbers."""
    rng = np.random.default_rng(0)
    labels = np.arange(count).repeat(rows_each)
    return apart * rng.normal(size=(count, num_features))[labels] + rng.normal(
        size=(len(labels), num_features)
    ), labels


def agreement(places, labels, queries=None, query_labels=None):
    """The share of rows, or of queries, whose nearest other place has their label."""
    own = queries is None
    gaps = np.linalg.norm((places if own else queries)[:, None] - places, axis=2)
    if own:
        np.fill_diagonal(gaps, np.inf)
    return np.mean(labels[gaps.argmin(axis=1)] == (labels if own else query_labels))


def place_with(fitted, metric, settings, threads=1):
    """A function from rows to their places."""
    predictor = dataclasses.replace(fitted, metric=metric, settings=settings)
    kernel = predictor.kernel(Cpu(threads)) if threads > 1 else None
    return lambda x: predictor.predict(x, kernel=kernel)["outputCol"]
