"""Finds how hard an index must search."""

import math

import numpy as np

from flintml.compute.neighbours.index import Found
from flintml.compute.neighbours.library import LibraryIndex
from flintml.compute.neighbours.recipe import EFFORTS, Recipe

# Well above the 0.95 that is promised, since the sample is small and real queries may differ.
_RECALL = 0.98
_GROWTH = 1.5
_START = {"n_probes": 2, "refine_ratio": 2, "itopk_size": 16}


def least_effort(
    library: LibraryIndex, recipe: Recipe, queries: np.ndarray, truth: Found
) -> dict[str, int]:
    """Raise whichever effort helps most, until the queries find enough of their neighbours."""
    k, most = truth.scores.shape[1], library.most_effort()
    # By score, so that either of two items at the same distance will do.
    limits = truth.scores[:, -1:] + 1e-5 * np.abs(truth.scores[:, -1:])

    def recall(effort: dict[str, int]) -> float:
        hits = (library.search(queries, k, effort).scores <= limits).sum(axis=1)
        return np.minimum(hits, k).mean() / k

    effort = {name: min(_START[name], most[name]) for name in EFFORTS[recipe.algorithm]}
    reached = recall(effort)
    while reached < _RECALL and (names := [name for name in effort if effort[name] < most[name]]):
        steps = [
            effort | {name: min(math.ceil(_GROWTH * effort[name]), most[name])} for name in names
        ]
        reached, effort = max(((recall(step), step) for step in steps), key=lambda pair: pair[0])
    return effort
