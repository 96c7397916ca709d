"""UMAP, with the interface of spark-rapids-ml."""
