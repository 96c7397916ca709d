"""Exact and approximate nearest neighbors, with the interface of spark-rapids-ml."""

from flintml.knn.approximate import ApproximateNearestNeighbors, ApproximateNearestNeighborsModel
from flintml.knn.exact import NearestNeighbors, NearestNeighborsModel

__all__ = [
    "ApproximateNearestNeighbors",
    "ApproximateNearestNeighborsModel",
    "NearestNeighbors",
    "NearestNeighborsModel",
]
