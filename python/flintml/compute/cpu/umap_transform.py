"""Places rows in a UMAP embedding that stays as it is. No row affects another."""

import numpy as np

from flintml.compute.array_types import F32_2D, F64_2D, I64_2D, U64_1D, Out
from flintml.compute.cpu.hashing import mix
from flintml.compute.cpu.jit import inline, kernel

_STRIDE = np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's
_MAX_FORCE = 4.0
_MIN_BANDWIDTH = 1e-3  # of the mean distance


@inline
def _weigh(distances: np.ndarray, connectivity: float, weights: np.ndarray) -> None:
    """UMAP's memberships: 1 up to the ``connectivity``-th neighbor, and log₂(k + 1) in all."""
    k = len(distances)
    whole = min(int(connectivity), k)
    reach = distances[whole - 1] if whole else 0.0
    if whole < k:
        reach += (connectivity - whole) * (distances[whole] - reach)
    mean = 0.0
    for j in range(k):
        mean += distances[j] / k
    low, high = np.log(_MIN_BANDWIDTH), np.log(k / _MIN_BANDWIDTH)
    for _ in range(16):
        middle, total = (low + high) / 2, 0.0
        bandwidth = np.exp(middle)
        for j in range(k):
            weights[j] = np.exp(-max(distances[j] - reach, 0.0) / mean / bandwidth)
            total += weights[j]
        low, high = (low, middle) if total > np.log2(k + 1) else (middle, high)


@inline
def _move(
    place: np.ndarray, other: np.ndarray, a: float, b: float, push: float, step: float
) -> None:
    """A step away from ``other`` with the strength ``push``. A negative one steps towards it."""
    squared = 0.0
    for c in range(len(place)):
        squared += (place[c] - other[c]) ** 2
    if squared > 0:
        power = a * squared**b
        share = -power / squared if push < 0 else push / (squared + 1e-3)
        force = 2 * b * share / (1 + power)
        for c in range(len(place)):
            place[c] += step * min(max(force * (place[c] - other[c]), -_MAX_FORCE), _MAX_FORCE)


@kernel
def place_rows(
    neighbors: I64_2D,
    distances: F64_2D,
    streams: U64_1D,
    embedding: F32_2D,
    connectivity: float,
    a: float,
    b: float,
    repulsion: float,
    negatives: int,
    rate: float,
    epochs: int,
    places: Out[F32_2D],
) -> None:
    """Start each row among its neighbors, and descend. ``streams`` seed the rows' own draws."""
    k, width = neighbors.shape[1], embedding.shape[1]
    weights, place = np.empty(k), np.empty(width)
    for i in range(len(neighbors)):
        if distances[i, 0] == 0:
            for c in range(width):
                places[i, c] = embedding[neighbors[i, 0], c]
            continue
        _weigh(distances[i], connectivity, weights)
        for c in range(width):
            moment = total = 0.0
            for j in range(k):
                moment += weights[j] * embedding[neighbors[i, j], c]
                total += weights[j]
            place[c] = moment / total
        stream = streams[i]
        for epoch in range(epochs):
            step = rate * (1 - epoch / epochs)
            for j in range(k):
                often = weights[j] / weights[0]
                if int((epoch + 1) * often) > int(epoch * often):
                    _move(place, embedding[neighbors[i, j]], a, b, -1.0, step)
                    for _ in range(negatives):
                        stream += _STRIDE
                        drawn = mix(stream) % np.uint64(len(embedding))
                        _move(place, embedding[drawn], a, b, repulsion, step)
        for c in range(width):
            places[i, c] = place[c]
