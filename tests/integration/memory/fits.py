"""The ten estimators' solvers, and the routes of theirs that hold rows in another way."""

import dataclasses
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from flintml.solvers.kmeans import KMeansSettings, fit_kmeans, load_kmeans
from flintml.solvers.linear.least_squares import (
    LeastSquaresSettings,
    fit_least_squares,
    load_least_squares,
)
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from flintml.solvers.pca import PCASettings, fit_pca, load_pca
from flintml.solvers.trees.boosting import fit_boosting
from flintml.solvers.trees.forest import fit_forest
from flintml.solvers.trees.load import load_trees
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings


@dataclass(frozen=True)
class Fit:
    settings: Any
    solve: Callable
    load: Callable = lambda blocks, device, settings: device.hold(blocks)
    labels: str | None = "values"  # or "classes"
    streams: bool = False  # whether it keeps no rows, unless they are wide

    def run(self, blocks, comm, device):
        return self.solve(self.load(blocks, device, self.settings), comm, self.settings)

    def labels_from(self, values):
        return {"values": values, "classes": 1.0 * (values > 0), None: None}[self.labels]


FOREST = {"trees": 3, "bootstrap": True, "feature_subset": "auto", "max_depth": 8}
GBT = {"trees": 3, "subsampling_rate": 0.8}
FITS = {
    "KMeans": Fit(KMeansSettings(20, max_iter=4), fit_kmeans, load_kmeans, None),
    "PCA": Fit(PCASettings(2), fit_pca, load_pca, None, streams=True),
    "LinearRegression": Fit(
        LeastSquaresSettings(max_iter=5), fit_least_squares, load_least_squares, streams=True
    ),
    "LogisticRegression": Fit(LogisticSettings(max_iter=5), fit_logistic, labels="classes"),
    "DecisionTreeClassifier": Fit(TreeSettings("gini"), fit_forest, load_trees, "classes"),
    "DecisionTreeRegressor": Fit(TreeSettings(max_depth=12), fit_forest, load_trees),
    "RandomForestClassifier": Fit(
        TreeSettings("gini", **FOREST), fit_forest, load_trees, "classes"
    ),
    "RandomForestRegressor": Fit(TreeSettings(**FOREST), fit_forest, load_trees),
    "GBTClassifier": Fit(
        BoostingSettings(**GBT, loss="logistic"), fit_boosting, load_trees, "classes"
    ),
    "GBTRegressor": Fit(BoostingSettings(**GBT), fit_boosting, load_trees),
}


def digest(model):
    """Of every bit that was learned. Boosting's objective is summed by parts, so it is left out."""
    parts = getattr(model.predictor, "trees", [model.predictor])
    values = [getattr(part, field.name) for part in parts for field in dataclasses.fields(part)]
    arrays = [value.toarray() if sparse.issparse(value) else value for value in values]
    arrays = [array for array in arrays if isinstance(array, np.ndarray)]
    assert any(array.any() for array in arrays)
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
