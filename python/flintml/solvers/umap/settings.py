"""What a UMAP fit is asked for."""

from dataclasses import dataclass

import numpy as np

from flintml.predictors.umap.metric import Metric


@dataclass(frozen=True)
class GraphSettings:
    """The params of UMAP's neighbor graph, as the ranks get them."""

    n_neighbors: int
    metric: Metric
    approximate: bool | None = False  # None takes it for many rows, if every rank can
    sample_fraction: float = 1.0
    seed: int = 0
    sparse: bool | None = None  # whether to keep the rows as CSR; None follows the rows
    where: str = "The features"  # for errors
    n_components: int = 2  # so that an embedding which no worker could hold is refused at once


def fit_curve(min_dist: float, spread: float) -> tuple[float, float]:
    """The a and b for which 1 / (1 + a d^2b) is about 1 up to min_dist, and then decays."""
    from scipy.optimize import curve_fit  # Slow to import, and only the driver needs it.

    # In units of the spread, or the search would start too far off for a large or small one.
    d = np.linspace(0, 3, 300)
    wanted = np.exp(-np.maximum(d - min_dist / spread, 0))
    (a, b), _ = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), d, wanted)
    return float(a / spread ** (2 * b)), float(b)
