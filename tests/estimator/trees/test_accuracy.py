"""On real data, held-out rows are predicted as well as MLlib predicts them, on any layout."""

import numpy as np
import pytest
from sklearn import datasets, metrics

from flintml.classification import DecisionTreeClassifier, GBTClassifier, RandomForestClassifier
from flintml.regression import DecisionTreeRegressor, GBTRegressor, RandomForestRegressor
from flintml.solvers.base import no_progress
from flintml.spark.data.block_format import RowSpec
from tests.solvers.layouts import Layout
from tests.support.frames import frame

# Every row is held out once, and forests are large, so chance moves a score by well under 0.01.
FOLDS = 2
FOREST, GBT = {"numTrees": 150, "seed": 1}, {"maxIter": 8, "maxDepth": 3}
# (ranks, sorted by label). Eight ranks on threads are slow, so large forests skip the last.
LAYOUTS = [(1, False), (1, True), (2, False), (2, True), (8, True), (8, False)]
CASES = [
    ("breast_cancer", DecisionTreeClassifier, {}),
    ("digits", DecisionTreeClassifier, {}),
    ("diabetes", DecisionTreeRegressor, {"maxDepth": 3}),
    ("breast_cancer", RandomForestClassifier, FOREST),
    ("digits", RandomForestClassifier, FOREST),
    ("diabetes", RandomForestRegressor, FOREST),
    ("breast_cancer", GBTClassifier, GBT),
    ("digits", GBTClassifier, GBT),
    ("diabetes", GBTRegressor, GBT),
]
IDS = [f"{name}-{kind.__name__}" for name, kind, _ in CASES]


def predict_on_threads(estimator, ranks, x, y, unseen):
    job = estimator._job(RowSpec("features"))

    def work(blocks, comm, device):
        rows = job.load(blocks, device, job.settings)
        return job.solve(rows, comm, job.settings, no_progress, None)

    layout = Layout(cuts=tuple(np.arange(1, ranks) / ranks))
    return layout.run(work, x, y)[0].predictor.predict(unseen)["predictionCol"]


def scores_by_layout(spark, kind, params, x, y, folds, layouts):
    """MLlib's score, and ours on each layout. Each fold is a mask of the rows to train on."""
    stock, ours = [], {}
    for train in folds:
        df = frame(spark, x[train], y[train]).cache()
        scored = kind._stock_class(**params).fit(df).transform(frame(spark, x[~train]))
        stock += [row.prediction for row in scored.select("prediction").collect()]
        df.unpersist()
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(train))
        for ranks, by_label in layouts:
            rows = shuffled[y[shuffled].argsort()] if by_label else shuffled
            found = predict_on_threads(kind(**params), ranks, x[rows], y[rows], x[~train])
            ours.setdefault((ranks, by_label), []).extend(found)
    truth = np.concatenate([y[~train] for train in folds])
    score = metrics.accuracy_score if kind._class_labels else metrics.r2_score
    return score(truth, stock), {layout: score(truth, found) for layout, found in ours.items()}


@pytest.mark.in_ci("digits-DecisionTree*", "diabetes-GBT*")
@pytest.mark.parametrize(("name", "kind", "params"), CASES, ids=IDS)
def test_as_good_as_mllib(spark, name, kind, params):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    y = (y % 2 if kind is GBTClassifier else y).astype(float)
    folds = [np.arange(len(y)) % FOLDS != fold for fold in range(FOLDS)]
    layouts = LAYOUTS[:-1] if params is FOREST else LAYOUTS
    stock, ours = scores_by_layout(spark, kind, params, x, y, folds, layouts)
    assert stock > 0.1
    assert min(ours.values()) >= stock - 0.01, (stock, ours)


def test_a_forest_does_not_get_worse_with_more_ranks(spark):
    x, y = datasets.make_friedman1(6000, 10, noise=1, random_state=0)
    params, train = {"numTrees": 60, "maxDepth": 6, "seed": 1}, np.arange(6000) < 4000
    stock, ours = scores_by_layout(spark, RandomForestRegressor, params, x, y, [train], LAYOUTS)
    assert stock > 0.5
    assert np.ptp([stock, *ours.values()]) <= 0.02, (stock, ours)
