"""Where both have the same bins, the solver makes XGBoost's trees and curves."""

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose

from tests.solvers.boosted.fitting import ARITIES, fit, labels_for, predict, settings_for, table
from tests.solvers.layouts import random_weights

X, VALUES = table()
# Params with the same name on both sides, but for the first.
CASES = {
    "squared": ("reg:squarederror", {}),
    "penalties": ("reg:squarederror", {"reg_lambda": 30, "reg_alpha": 8, "gamma": 12}),
    "limits": ("reg:squarederror", {"min_child_weight": 60, "max_delta_step": 0.6}),
    "binary": ("binary:logistic", {"scale_pos_weight": 3, "base_score": 0.4}),
    "multiclass": ("multi:softprob", {"base_score": 0.5}),
    "shares": ("reg:logistic", {}),
    "huber": ("reg:pseudohubererror", {"huber_slope": 3, "base_score": 0.2}),
    "poisson": ("count:poisson", {"max_delta_step": 0.7}),
    "gamma": ("reg:gamma", {}),
    "tweedie": ("reg:tweedie", {"tweedie_variance_power": 1.3}),
}


def train(objective, matrix, rounds=4, evals=(), **params):
    classes = {"num_class": 3} if objective == "multi:softprob" else {}
    params = {"objective": objective, "max_depth": 4, "nthread": 1, **classes, **params}
    curves = {}
    booster = xgboost.train(
        params, matrix, rounds, evals=evals, evals_result=curves, verbose_eval=0
    )
    return booster, curves


def assert_same_predictions(model, booster, matrix, x=X):
    assert_allclose(predict(model, x), booster.predict(matrix), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(("objective", "params"), CASES.values(), ids=CASES)
def test_objectives_and_penalties(objective, params):
    y, w = labels_for(objective, VALUES), random_weights(len(X))
    matrix = xgboost.DMatrix(X, y, weight=w)
    model = fit(settings_for(objective, **params), X, y, w)
    assert_same_predictions(model, train(objective, matrix, **params)[0], matrix)


def test_the_best_leaves_first():
    matrix = xgboost.DMatrix(X, VALUES)
    model = fit(settings_for(max_depth=30, max_leaves=20, best_first=True), X, VALUES)
    params = {"max_depth": 0, "max_leaves": 20, "grow_policy": "lossguide"}
    assert {len(tree) for tree in model.predictor.trees} == {39}
    assert_same_predictions(model, train("reg:squarederror", matrix, **params)[0], matrix)


@pytest.mark.parametrize(
    ("fields", "params"),
    [
        ({"max_leaves": 11}, {"max_leaves": 11}),
        ({"monotone": ((0, 1), (4, -1))}, {"monotone_constraints": "(1,0,0,0,-1)"}),
    ],
    ids=["top-leaves", "monotone"],
)
def test_limits_that_tell_left_from_right(fields, params):
    """No value is missing, since a split of only those from the rest may face either way."""
    x = np.nan_to_num(X)
    matrix, model = xgboost.DMatrix(x, VALUES), fit(settings_for(**fields), x, VALUES)
    assert_same_predictions(model, train("reg:squarederror", matrix, **params)[0], matrix, x)


def test_categories_without_smoothing():
    x = X.copy()
    x[:, 4] = np.nan_to_num(x[:, 4])  # We sort the missing values among the categories.
    types = ["c" if feature in dict(ARITIES) else "q" for feature in range(x.shape[1])]
    matrix = xgboost.DMatrix(x, VALUES, feature_types=types, enable_categorical=True)
    model = fit(settings_for(arities=ARITIES, cat_smooth=0, reg_lambda=0, max_depth=2), x, VALUES)
    booster, _ = train("reg:squarederror", matrix, reg_lambda=0, max_depth=2)
    assert any(tree.arity.max() == 70 for tree in model.predictor.trees)
    assert_same_predictions(model, booster, matrix, x)


@pytest.mark.parametrize(("objective", "count"), [("count:poisson", 1), ("multi:softprob", 3)])
def test_base_margins(objective, count):
    y, margins = labels_for(objective, VALUES), np.random.default_rng(0).random((len(X), count))
    matrix, x = xgboost.DMatrix(X, y, base_margin=margins), np.hstack([X, margins])
    model = fit(settings_for(objective, given_margins=count, max_delta_step=0.7), x, y)
    outputs = model.predictor.with_params({"base_margin_col": "m"}).predict(x)
    expected = train(objective, matrix, max_delta_step=0.7)[0].predict(matrix)
    assert_allclose(outputs.get("probabilityCol", outputs["predictionCol"]), expected, rtol=2e-5)


@pytest.mark.parametrize(
    ("objective", "metrics"),
    [
        ("binary:logistic", ("logloss", "error", "error@0.7", "auc", "aucpr")),
        ("multi:softprob", ("mlogloss", "merror")),
        ("reg:logistic", ("logloss", "rmse", "mae", "mphe")),
        ("reg:gamma", ("rmsle", "mape", "gamma-deviance", "gamma-nloglik")),
        ("reg:gamma", ("poisson-nloglik", "tweedie-nloglik@1.3")),
    ],
)
def test_curves(objective, metrics):
    """The validation rows repeat training rows, which both sides send the same way."""
    y, w, count = labels_for(objective, VALUES), random_weights(len(X)), len(X)
    rows = np.append(np.arange(count), np.arange(400))
    settings = settings_for(objective, metrics=metrics, validates=True, base_score=0.5)
    model = fit(settings, X[rows], y[rows], w[rows], held_out=np.arange(len(rows)) >= count)
    sides = [
        (xgboost.DMatrix(X[:end], y[:end], weight=w[:end]), side)
        for side, end in (("training", count), ("validation", 400))
    ]
    _, curves = train(
        objective, sides[0][0], evals=sides, eval_metric=list(metrics), base_score=0.5
    )
    for side, by_name in curves.items():
        assert tuple(model.metrics[side]) == metrics
        for name, curve in by_name.items():
            assert_allclose(model.metrics[side][name], curve, rtol=1e-4, err_msg=f"{side} {name}")
