"""The settings of UMAP's layout, which the fit and the placing of new rows share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LayoutSettings:
    """How rows move in the embedding. The names are umap-learn's and cuML's keywords."""

    n_neighbors: int  # A row is the first of its own.
    n_components: int
    n_epochs: int | None
    learning_rate: float
    init: str
    set_op_mix_ratio: float
    local_connectivity: float
    repulsion_strength: float
    negative_sample_rate: int
    a: float
    b: float
    random_state: int | None
