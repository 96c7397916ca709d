"""Each query's best items so far, with the worst of them first."""

import numpy as np

from flintml.compute.cpu.jit import inline


@inline
def offer(scores: np.ndarray, rows: np.ndarray, keys: np.ndarray, score: float, row: int) -> None:
    """Put an item into one query's heap, in place of the worst, if it is better."""
    if not _worse(scores[0], rows[0], score, row, keys):
        return
    place = 0
    while 2 * place + 1 < len(rows):
        child = 2 * place + 1
        if child + 1 < len(rows):
            child += _worse(scores[child + 1], rows[child + 1], scores[child], rows[child], keys)
        if not _worse(scores[child], rows[child], score, row, keys):
            break
        scores[place], rows[place] = scores[child], rows[child]
        place = child
    scores[place], rows[place] = score, row


@inline
def sort_heap(scores: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> None:
    """Turn one query's heap into a list with the best first."""
    for end in range(len(rows) - 1, 0, -1):
        score, row = scores[end], rows[end]
        scores[end], rows[end] = scores[0], rows[0]
        offer(scores[:end], rows[:end], keys, score, row)


@inline
def _worse(score: float, row: int, other_score: float, other: int, keys: np.ndarray) -> bool:
    if score != other_score:
        return score > other_score
    return keys[row] > keys[other] if keys[row] != keys[other] else row > other
