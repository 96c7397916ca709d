"""Finds how hard an index must search."""

import math
from collections.abc import Callable

import numpy as np

from flintml.compute.neighbors.index import Found

SAMPLE_QUERIES = 256
_RECALL = 0.98  # Well above the 0.95 that is promised, since the sample is small.
_GROWTH = 1.5
_START = {"n_probes": 2, "refine_ratio": 2, "itopk_size": 16}

Effort = dict[str, int]


def least_effort(most: Effort, recall: Callable[[Effort], float]) -> tuple[Effort, bool]:
    """Raise whichever effort helps most until the recall is enough, and say whether it is."""
    effort = {name: min(_START[name], most[name]) for name in most}
    reached = recall(effort)
    while reached < _RECALL and (names := [name for name in effort if effort[name] < most[name]]):
        steps = [
            effort | {name: min(math.ceil(_GROWTH * effort[name]), most[name])} for name in names
        ]
        reached, effort = max(((recall(step), step) for step in steps), key=lambda pair: pair[0])
    return effort, reached >= _RECALL


def recall_of(found: Found, truth: Found) -> float:
    """Measure recall by score, so that either of two items at the same distance will do."""
    hits = (found.scores <= truth.scores[:, -1:]) & (found.rows >= 0)
    return np.count_nonzero(hits) / np.count_nonzero(truth.rows >= 0)
