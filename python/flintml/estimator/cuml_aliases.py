"""spark-rapids-ml's constructors also take cuML's keywords. Each is mapped here, or refused."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flintml.errors import InvalidParamError


class Alias(NamedTuple):
    param: str
    convert: Callable[[Any], Any] = lambda value: value
    unlimited: Any = None  # what cuML's None means. Otherwise that clears the param.


def _renamed(param: str, names: dict[Any, str]) -> Alias:
    """A value that is not listed stays, for the param's own rule to judge."""
    return Alias(param, lambda value: names.get(value, value) if isinstance(value, str) else value)


_NOT_NEEDED = "It only tunes how cuML executes: leave it out."

_LINEAR = {
    "max_iter": Alias("maxIter"),
    "fit_intercept": Alias("fitIntercept"),
    "l1_ratio": Alias("elasticNetParam"),
}
_FOREST: dict[str, Alias | str] = {
    "n_estimators": Alias("numTrees"),
    "max_depth": Alias("maxDepth", unlimited=30),
    "n_bins": Alias("maxBins"),
    "min_samples_leaf": Alias("minInstancesPerNode"),
    "max_samples": Alias("subsamplingRate"),
    "max_features": Alias("featureSubsetStrategy", str, "all"),  # In both, 1 is one and 1.0 all.
    "split_criterion": _renamed("impurity", {"mse": "variance"}),
    "random_state": Alias("seed"),
    "min_samples_split": "Use minInstancesPerNode, which limits each child and not the parent.",
    "min_impurity_decrease": "Use minInfoGain, which is in units of MLlib's impurity.",
    "max_leaves": "Use maxDepth or minInstancesPerNode to limit a tree's size.",
    "n_streams": _NOT_NEEDED,
    "max_batch_size": _NOT_NEEDED,
}

# By class, which for a subclass is its MLlib twin. A text says what to do instead.
KEYWORDS: dict[str, dict[str, Alias | str]] = {
    "KMeans": {
        "n_clusters": Alias("k"),
        "max_iter": Alias("maxIter"),
        "random_state": Alias("seed"),
        "init": _renamed("initMode", {"scalable-k-means++": "k-means||"}),
        "n_init": "Fit once for each seed, and keep the lowest summary.trainingCost.",
        "oversampling_factor": "It is always 2. Raise initSteps for more candidates.",
        "max_samples_per_batch": _NOT_NEEDED,
    },
    "PCA": {
        "n_components": Alias("k"),
        "whiten": "Use a StandardScaler on the output column.",
        "svd_solver": _NOT_NEEDED,
    },
    "LinearRegression": {
        **_LINEAR,
        "alpha": Alias("regParam"),
        "normalize": "Use standardization.",
        "algorithm": "Use solver.",
        "copy_X": _NOT_NEEDED,
        "shuffle": _NOT_NEEDED,
    },
    "LogisticRegression": {
        **_LINEAR,
        "C": "Use regParam, which is 1 / C.",
        "penalty": "Use regParam, with elasticNetParam=0 for L2 or 1 for L1.",
        "enable_sparse_data_optim": "Sparse rows always stay sparse: leave it out.",
    },
    "RandomForestClassifier": _FOREST,
    "RandomForestRegressor": _FOREST,
    "NearestNeighbors": {"n_neighbors": Alias("k"), "batch_size": _NOT_NEEDED},
    "ApproximateNearestNeighbors": {"n_neighbors": Alias("k"), "algo_params": Alias("algoParams")},
    "DBSCAN": {"calc_core_sample_indices": "No list of core rows is kept: leave it out."},
}


def translate(estimator: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The same settings under MLlib's names."""
    owner, params = type(estimator).__name__, {}
    keywords = KEYWORDS.get(getattr(estimator, "_stock_class", type(estimator)).__name__, {})
    for name, value in given.items():
        # A subclass may have made a param of that name.
        meaning = None if estimator.hasParam(name) else keywords.get(name)
        if meaning is None:
            params[name] = value
        elif isinstance(meaning, str):
            raise InvalidParamError(f"{owner} does not take cuML's {name}. {meaning}")
        elif meaning.param in given:
            raise InvalidParamError(f"{owner}: {name} means {meaning.param}. Set only one of them.")
        else:
            params[meaning.param] = meaning.unlimited if value is None else meaning.convert(value)
    return params
