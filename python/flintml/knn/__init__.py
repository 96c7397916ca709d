"""Exact and approximate nearest neighbours, with the interface of spark-rapids-ml."""
