"""UMAP's params, which are spark-rapids-ml's, and what they may be."""

import dataclasses
import math
from typing import Any

from pyspark.ml.param import TypeConverters
from pyspark.ml.param.shared import HasFeaturesCol, HasLabelCol, HasOutputCol

from flintml.errors import InvalidParamError, warn
from flintml.estimator import validation
from flintml.estimator.params import HasFeaturesCols, new_param, to_plain_dict
from flintml.estimator.validation import Rule
from flintml.predictors.umap.metric import EUCLIDEAN, NAMES, Metric
from flintml.predictors.umap.settings import LayoutSettings

_int, _float, _string = TypeConverters.toInt, TypeConverters.toFloat, TypeConverters.toString
_as_given = TypeConverters.identity


def _refused(reason: str) -> Rule:
    return Rule(lambda value: False, f"must be left unset: {reason}")


_POSITIVE = Rule(lambda value: 0 < value < math.inf, "must be above 0, and finite")

RULES = {
    **validation.RUN,
    "n_neighbors": validation.at_least(2),
    "n_components": validation.at_least(1),
    "metric": validation.any_case(*NAMES),
    "n_epochs": validation.at_least(1),
    "learning_rate": _POSITIVE,
    "init": validation.one_of("spectral", "random"),
    "min_dist": validation.at_least(0),
    "spread": _POSITIVE,
    "set_op_mix_ratio": validation.FRACTION,
    "local_connectivity": validation.at_least(0),
    "repulsion_strength": validation.at_least(0),
    "negative_sample_rate": validation.at_least(1),
    "transform_queue_size": _POSITIVE,
    "a": _POSITIVE,
    "b": _POSITIVE,
    "random_state": Rule(lambda value: 0 <= value < 2**32, "must be from 0 to 2^32 - 1"),
    "build_algo": validation.one_of("auto", "brute_force_knn", "nn_descent"),
    "build_kwds": Rule(
        lambda value: not value,
        "must be empty: it tunes cuML's search, and flintml's own index tunes itself",
    ),
    "sample_fraction": Rule(lambda value: 0 < value <= 1, "must be above 0, and at most 1"),
    "precomputed_knn": _refused("it names rows by position, and a DataFrame's rows have none"),
    "device_ids": _refused("Spark assigns the GPUs. Set num_workers for how many"),
    "force_serial_epochs": _refused("only recent cuML has it, and chooses it by itself"),
    "labelCol": validation.ANYTHING,  # An empty name turns supervision off.
    "outputCol": validation.NOT_EMPTY,
}


class UMAPParams(HasFeaturesCols, HasFeaturesCol, HasLabelCol, HasOutputCol):
    """The params that UMAP and its model share."""

    n_neighbors = new_param("n_neighbors", "how many rows make a row's neighborhood", _int)
    n_components = new_param("n_components", "the embedding's dimensions", _int)
    metric = new_param("metric", "the distance between rows: " + ", ".join(NAMES), _string)
    metric_kwds = new_param("metric_kwds", 'the power of "minkowski", as {"p": 3}', to_plain_dict)
    n_epochs = new_param("n_epochs", "the layout's passes; unset, 500, or 200 for many rows", _int)
    learning_rate = new_param("learning_rate", "the size of the layout's first steps", _float)
    init = new_param("init", 'where the layout starts: "spectral" or "random"', _string)
    min_dist = new_param("min_dist", "how closely embedded rows may pack", _float)
    spread = new_param("spread", "the scale of the embedding's clusters", _float)
    set_op_mix_ratio = new_param(
        "set_op_mix_ratio", "1 keeps an edge that either row has, and 0 one that both have", _float
    )
    local_connectivity = new_param(
        "local_connectivity", "how many of a row's neighbors get the full weight", _float
    )
    repulsion_strength = new_param("repulsion_strength", "the weight of a negative sample", _float)
    negative_sample_rate = new_param(
        "negative_sample_rate", "how many random rows push a row for each that pulls it", _int
    )
    transform_queue_size = new_param(
        "transform_queue_size", "has no effect, since transform's search is exact", _float
    )
    a = new_param("a", "with b, the curve that min_dist and spread otherwise give", _float)
    b = new_param("b", "with a, the curve that min_dist and spread otherwise give", _float)
    random_state = new_param("random_state", "the seed; unset, fits differ and are faster", _int)
    build_algo = new_param(
        "build_algo",
        '"brute_force_knn" is exact, and "nn_descent" takes an approximate index. "auto" takes '
        "that for over 50,000 dense rows, if there is no seed and its library is installed",
        _string,
    )
    build_kwds = new_param("build_kwds", "not supported", to_plain_dict)
    sample_fraction = new_param("sample_fraction", "the share of the rows to fit on", _float)
    enable_sparse_data_optim = new_param(
        "enable_sparse_data_optim",
        "whether to keep rows sparse; unset, sparse vectors stay so if over 80% of values are 0",
        TypeConverters.toBoolean,
    )
    precomputed_knn = new_param("precomputed_knn", "not supported", _as_given)
    device_ids = new_param("device_ids", "not supported", _as_given)
    force_serial_epochs = new_param("force_serial_epochs", "not supported", _as_given)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(
            n_neighbors=15,
            n_components=2,
            metric="euclidean",
            learning_rate=1.0,
            init="spectral",
            min_dist=0.1,
            spread=1.0,
            set_op_mix_ratio=1.0,
            local_connectivity=1.0,
            repulsion_strength=1.0,
            negative_sample_rate=5,
            transform_queue_size=4.0,
            build_algo="auto",
            sample_fraction=1.0,
            outputCol="embedding",
        )
        unset = "metric_kwds", "n_epochs", "a", "b", "random_state", "build_kwds"
        self._setDefault(**dict.fromkeys(unset), enable_sparse_data_optim=None)

    def getFeaturesCol(self) -> Any:
        """The column, or as in spark-rapids-ml the list of columns."""
        return self._features()

    def _check_together(self) -> None:
        get, metric = self._get, self._metric()
        if (get("a") is None) != (get("b") is None):
            raise InvalidParamError("UMAP: set both a and b, or neither.")
        if get("a") is None and get("min_dist") > get("spread"):
            raise InvalidParamError(
                f"UMAP: min_dist must be at most spread, which is {get('spread'):g}. "
                f"Got {get('min_dist'):g}."
            )
        if get("build_algo") == "nn_descent" and metric.name not in EUCLIDEAN:
            raise InvalidParamError(
                f'UMAP: build_algo="nn_descent" takes only the metrics {", ".join(EUCLIDEAN)}. '
                f'For {metric.name!r}, use "brute_force_knn".'
            )
        if get("transform_queue_size") != self._defaultParamMap[self.transform_queue_size]:
            warn("transform_queue_size has no effect in flintml: transform's search is exact.")

    def _metric(self) -> Metric:
        name, keywords = self._get("metric").lower(), self._get("metric_kwds") or {}
        p = keywords.get("p", 2.0)
        fine = isinstance(p, int | float) and 0 < p < math.inf
        if not fine or keywords.keys() - ({"p"} if name == "minkowski" else set()):
            raise InvalidParamError(
                'UMAP: metric_kwds takes only a finite "p" above 0, and only for "minkowski". '
                f"Got {keywords!r} for {name!r}."
            )
        if name == "minkowski" and p == 2:  # The same distances, from a far quicker search.
            return Metric()
        return Metric(name, p)

    def _layout_settings(self, a: float, b: float) -> LayoutSettings:
        given = {field.name: self._get(field.name) for field in dataclasses.fields(LayoutSettings)}
        return dataclasses.replace(LayoutSettings(**given), a=a, b=b)
