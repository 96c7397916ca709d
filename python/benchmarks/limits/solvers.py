"""Each solver without Spark, against scikit-learn. Both start from an array, on both cores."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector
from pyspark.sql import SparkSession
from sklearn import cluster, decomposition, ensemble, linear_model, preprocessing
from threadpoolctl import threadpool_limits

from benchmarks.cases import Case
from benchmarks.comparison import Comparison
from benchmarks.data import Chunk, Dataset
from benchmarks.limits.trial import Trial, row
from benchmarks.lone_rank import lone_rank
from benchmarks.losses import held_out
from benchmarks.measure import take_turns
from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.solvers.base import no_progress
from flintml.spark.data.block_format import RowSpec

_CORES = 2
_BLOCK_BYTES = 1 << 20  # as the jar packs them


def compare(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    """Spark only scores our trees, after the timing."""
    data = trial.standard
    rows, unseen = _whole(data), _whole(held_out(data))
    for case in trial.cases:
        with threadpool_limits(_CORES):
            ours = functools.partial(_fit_ours, case, rows)
            loss = case.loss(ours(), data)
            theirs = _PEERS[case.name](case.params, rows, unseen, loss)
            (_, model), _, seconds = take_turns(
                lambda side: side(), [ours, theirs], trial.repeats, patience=15
            )
        their_loss = _tree_loss(model, unseen) if hasattr(model, "fit") else case.loss(model, data)
        yield row(case, "without Spark", "scikit-learn", seconds, 1, (loss, their_loss))


def _whole(data: Dataset) -> Chunk:
    columns = zip(*map(dataclasses.astuple, data.chunks()), strict=True)
    return Chunk(*map(np.concatenate, columns))


def _fit_ours(case: Case, rows: Chunk) -> Any:
    estimator = case.estimator()
    label = estimator._get("labelCol")
    job = estimator._job(RowSpec("features", label, class_labels=label == "label"))
    whole, step = Block(rows.x, label and getattr(rows, label)), _BLOCK_BYTES // rows.x[0].nbytes
    blocks = (whole[start : start + step] for start in range(0, len(whole), step))
    with Cpu(_CORES) as device, lone_rank() as comm:
        held = job.load(blocks, device, job.settings)
        result = job.solve(held, comm, job.settings, no_progress, None)
    return estimator._model(result)


def _tree_loss(model: Any, unseen: Chunk) -> float:
    if hasattr(model, "predict_proba"):
        return float(np.mean((model.predict_proba(unseen.x)[:, 1] - unseen.label) ** 2))
    return float(np.mean((model.predict(unseen.x) - unseen.target) ** 2))


# Each of these gives the fit to time. Its result has the members that the case's loss reads.


def _kmeans(params: dict, rows: Chunk, unseen: Chunk, loss: float) -> Callable[[], Any]:
    peer = cluster.KMeans(params["k"], init="random", n_init=1, max_iter=params["maxIter"])
    peer.set_params(random_state=params["seed"])
    return lambda: SimpleNamespace(clusterCenters=peer.fit(rows.x).cluster_centers_.copy)


def _logistic(params: dict, rows: Chunk, unseen: Chunk, loss: float) -> Callable[[], Any]:
    def fit() -> Any:
        scaler = preprocessing.StandardScaler().fit(rows.x)  # The penalty is on this scale.
        strength = 1 / (params["regParam"] * len(rows.x))
        peer = linear_model.LogisticRegression(C=strength).fit(scaler.transform(rows.x), rows.label)
        coefficients = peer.coef_[0] / scaler.scale_
        intercept = peer.intercept_[0] - coefficients @ scaler.mean_
        return SimpleNamespace(coefficients=DenseVector(coefficients), intercept=intercept)

    return fit


def _linear(params: dict, rows: Chunk, unseen: Chunk, loss: float) -> Callable[[], Any]:
    def fit() -> Any:  # Several times as fast as its LinearRegression.
        peer = linear_model.Ridge(alpha=0, solver="cholesky").fit(rows.x, rows.target)
        return SimpleNamespace(coefficients=DenseVector(peer.coef_), intercept=peer.intercept_)

    return fit


def _pca(params: dict, rows: Chunk, unseen: Chunk, loss: float) -> Callable[[], Any]:
    def fit() -> Any:
        axes = decomposition.PCA(params["k"]).fit(rows.x).components_
        return SimpleNamespace(pc=DenseMatrix(axes.shape[1], len(axes), axes.ravel()))

    return fit


def _forest(params: dict, rows: Chunk, unseen: Chunk, loss: float) -> Callable[[], Any]:
    peer = ensemble.RandomForestClassifier(params["numTrees"], max_depth=params["maxDepth"])
    return lambda: peer.set_params(n_jobs=_CORES, random_state=1).fit(rows.x, rows.label)


def _boosting(params: dict, rows: Chunk, unseen: Chunk, loss: float) -> Callable[[], Any]:
    """Its trees learn faster than MLlib's, so it stops just short of our loss."""
    shape = {"max_depth": 5, "max_leaf_nodes": None, "max_bins": 32, "learning_rate": 0.2}
    peer = ensemble.HistGradientBoostingRegressor(max_iter=20, early_stopping=False, **shape)
    stages = peer.set_params(random_state=1).fit(rows.x, rows.target).staged_predict(unseen.x)
    no_better = sum(np.mean((stage - unseen.target) ** 2) >= loss for stage in stages)
    return lambda: peer.set_params(max_iter=max(int(no_better), 1)).fit(rows.x, rows.target)


_PEERS = {
    "KMeans": _kmeans,
    "LogisticRegression": _logistic,
    "LinearRegression": _linear,
    "PCA": _pca,
    "RandomForestClassifier": _forest,
    "GBTRegressor": _boosting,
}
