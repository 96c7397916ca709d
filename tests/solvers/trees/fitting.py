"""What the tests of the tree solvers share."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from flintml.compute.cpu.tree_scores import tree_scores
from flintml.solvers.base import no_progress
from flintml.solvers.trees.boosting import fit_boosting
from flintml.solvers.trees.forest import fit_forest
from flintml.solvers.trees.load import load_trees
from flintml.solvers.trees.settings import BoostingSettings
from tests.solvers.layouts import PLAIN, random_rows

ARITIES = ((1, 4), (4, 9))
DESCENTS = {
    "squared": lambda y, f: 2 * (y - f),
    "absolute": lambda y, f: np.where(y < f, -1.0, 1.0),
    "logistic": lambda y, f: 4 * y / (1 + np.exp(2 * y * f)),
}


def table(rows=300, num_features=6, density=0.6, categorical=False):
    """Rows, values to regress on, and three classes."""
    x, rng = random_rows(rows, num_features, density), np.random.default_rng(3)
    for feature, arity in ARITIES if categorical else ():
        x[:, feature] = rng.integers(arity, size=rows) * (x[:, feature] != 0)
    values = np.sin(2 * x[:, :6]).sum(axis=1) + rng.normal(0, 0.5, rows)
    return x, values, np.digitize(values, np.quantile(values, [0.35, 0.7])).astype(float)


def fit(settings, x, y, w=None, layout=PLAIN, held_out=None, progress=no_progress, start=None):
    solve = fit_boosting if isinstance(settings, BoostingSettings) else fit_forest

    def work(blocks, comm, device):
        return solve(load_trees(blocks, device, settings), comm, settings, progress, start)

    return layout.run(work, x, y, w, held_out)[0]


def predict(model, x):
    """The weighted sum of the trees' predictions."""
    values = [
        w * tree.prediction[:, None]
        for tree, w in zip(model.predictor.trees, model.predictor.weights, strict=True)
    ]
    return tree_scores(model.predictor.trees, values)(x)[:, 0]


def leaves_of(tree, x):
    return tree_scores([tree], [np.arange(len(tree))[:, None]])(x)[:, 0].astype(int)


def assert_same_bits(model, expected):
    assert max(map(len, expected.predictor.trees)) > 1
    for ours, theirs in zip(model.predictor.trees, expected.predictor.trees, strict=True):
        for name, array in vars(theirs).items():
            assert_array_equal(getattr(ours, name), array, err_msg=name)


def assert_same_trees(model, expected):
    assert max(map(len, expected.predictor.trees)) > 1
    for ours, theirs in zip(model.predictor.trees, expected.predictor.trees, strict=True):
        for name, array in vars(theirs).items():
            assert_allclose(getattr(ours, name), array, rtol=1e-9, atol=1e-9, err_msg=name)
