"""UMAP's fit from a cached frame, against umap-learn on the same rows in memory."""

import functools
import warnings

import numpy as np
from pyspark.sql import SparkSession
from sklearn.manifold import trustworthiness

from benchmarks.comparison import Comparison, Pair
from benchmarks.measure import take_turns
from benchmarks.neighbors import embeddings
from flintml.compute.extras import import_extra
from flintml.umap import UMAP

_ROWS, _SEED = 20_000, 1
_JUDGED_ROWS = 5000  # Trustworthiness ranks every pair.
# Both sides' defaults. A seed would hold umap-learn to one thread.
_PARAMS = {"n_neighbors": 15, "min_dist": 0.1, "init": "spectral"}


def compare(spark: SparkSession, scale: float, repeats: int) -> list[Comparison]:
    x = embeddings.rows(round(_ROWS * scale), _SEED)
    frame = embeddings.frame(spark, len(x), _SEED).cache()
    frame.count()

    def ours() -> tuple[np.ndarray, np.ndarray]:
        model = UMAP(**_PARAMS).fit(frame)
        return model.rawData, model.embedding

    def theirs(**options: bool) -> tuple[np.ndarray, np.ndarray]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            return x, import_extra("umap").UMAP(**_PARAMS, **options).fit_transform(x)

    sides = [ours, theirs, functools.partial(theirs, compatibility_layout=False)]
    outcomes, _, seconds = take_turns(lambda side: side(), sides, repeats)
    frame.unpersist()
    qualities = [_judge(*outcome) for outcome in outcomes]
    return [
        Comparison(
            work=f"UMAP, {len(x):,} × {x.shape[1]}",
            peer=peer,
            seconds=Pair(seconds[0], seconds[side]),
            speedup=speedup,
            measure="trustworthiness",
            quality=Pair(qualities[0], qualities[side]),
            allowance=0.01,
        )
        for side, peer, speedup in ((1, "umap-learn", 1.0), (2, "umap-learn, with Adam", None))
    ]


def _judge(x: np.ndarray, embedding: np.ndarray) -> float:
    """On the same rows for both sides, whose orders differ."""
    rows = x[:, 0].argsort()[:: max(1, len(x) // _JUDGED_ROWS)]
    return trustworthiness(x[rows], embedding[rows], n_neighbors=_PARAMS["n_neighbors"])
