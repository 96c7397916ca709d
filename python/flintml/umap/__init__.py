"""UMAP, with the interface of ``spark_rapids_ml.umap``."""

from flintml.umap.estimator import UMAP
from flintml.umap.model import UMAPModel

__all__ = ["UMAP", "UMAPModel"]
