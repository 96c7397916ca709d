"""What the tests of second-order boosting share."""

import numpy as np

from flintml.solvers.base import no_progress
from flintml.solvers.boosted.fit import fit_boosted
from flintml.solvers.boosted.rows import load_boosted
from flintml.solvers.boosted.settings import BoostedSettings
from tests.solvers.layouts import PLAIN

ARITIES = ((1, 3), (4, 70))
CLASSES = {"objective": None, "class_labels": True}


def table(rows=1500, num_features=9, seed=0):
    """Rows with few distinct values, so that any binning keeps all, and a value to regress on.

    Features 1 and 4 can be taken for categories. In 0, 1 and 4, being missing has an effect.
    """
    rng = np.random.default_rng(seed)
    x = rng.integers(-9, 10, (rows, num_features)) * (rng.random((rows, num_features)) < 0.7) / 10
    for feature, arity in ARITIES:
        x[:, feature] = rng.integers(arity, size=rows)
    y = np.sin(3 * x[:, [0, 1, 2, 3, 4, -1]]).sum(axis=1) + x[:, 0] * x[:, 2]
    for feature, effect in ((0, 1), (1, -1), (4, 1.5)):
        gaps = rng.random(rows) < 0.15
        x[gaps, feature] = np.nan
        y += effect * gaps
    return x, y + rng.normal(0, 0.5, rows)


def labels_for(objective, values):
    if objective == "multi:softprob":
        return np.digitize(values, [-0.5, 1]).astype(float)
    positive = np.exp(values / 2)
    by_objective = {
        "binary:logistic": 1.0 * (values > 0.5),
        "reg:logistic": 1 / (1 + positive),
        "count:poisson": np.floor(positive),
        "reg:tweedie": positive * (values > 0),
        "reg:gamma": positive,
    }
    return by_objective.get(objective, values)


def settings_for(objective="reg:squarederror", **fields):
    kind = {"objective": objective} if objective.startswith(("reg", "count")) else CLASSES
    return BoostedSettings(**{"trees": 4, "max_depth": 4, **kind, **fields})


def fit(settings, x, y, w=None, layout=PLAIN, held_out=None, progress=no_progress, start=None):
    def work(blocks, comm, device):
        return fit_boosted(load_boosted(blocks, device, settings), comm, settings, progress, start)

    return layout.run(work, x, y, w, held_out)[0]


def predict(model, x):
    """In the shape of XGBoost's ``predict``."""
    outputs = model.predictor.predict(x)
    found = outputs.get("probabilityCol", outputs["predictionCol"])
    return found[:, 1] if found.shape[1:] == (2,) else found
