"""The ApproximateNearestNeighbors estimator and its model."""

import dataclasses
from typing import ClassVar

from pyspark.ml.param import TypeConverters
from pyspark.sql import DataFrame

from flintml.compute.neighbors.index_params import ALGORITHMS, GPU_ONLY, METRICS, IndexParams
from flintml.errors import warn
from flintml.estimator import validation
from flintml.estimator.cuml_aliases import Alias
from flintml.estimator.params import new_param, to_plain_dict
from flintml.knn.base import RULES, SearchEstimator, SearchModel, SearchParams
from flintml.solvers.neighbors.jobs import build_indexes, index_prefers_cpu, search_indexes
from flintml.spark.conf import Conf
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.columns import Inputs
from flintml.spark.runtime.job import in_memory_job
from flintml.spark.runtime.request import StoredRows
from flintml.spark.runtime.retry import run_row_job

_RULES = {
    **RULES,
    "algorithm": validation.one_of(*ALGORITHMS),
    "metric": validation.one_of(*METRICS),
}


class _ApproximateParams(SearchParams):
    algorithm = new_param("algorithm", '"ivfflat", "ivfpq" or "cagra"', TypeConverters.toString)
    metric = new_param("metric", "one of " + ", ".join(METRICS), TypeConverters.toString)
    algoParams = new_param(
        "algoParams",
        "the index's params, such as nlist and nprobe; those left out are tuned on the queries",
        to_plain_dict,
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(algorithm="ivfflat", metric="euclidean")

    def _index_params(self) -> IndexParams:
        algorithm, metric = map(self.getOrDefault, ("algorithm", "metric"))
        return IndexParams.read(algorithm, metric, self._get("algoParams") or {})


@dataclasses.dataclass(frozen=True)
class _Indexes:
    stored: StoredRows
    items: DataFrame
    params: IndexParams
    spec: RowSpec
    asked_device: str
    device: str


class ApproximateNearestNeighborsModel(SearchModel, _ApproximateParams):
    """The items of :class:`ApproximateNearestNeighbors`, and an index of each rank's share."""

    _rules: ClassVar = _RULES
    _settable: ClassVar = (*SearchModel._settable, "algorithm", "algoParams", "metric")

    _indexes: _Indexes | None = None

    def approxSimilarityJoin(self, query_df: DataFrame, distCol: str = "distCol") -> DataFrame:
        """A row for each neighbor of each query: structs item_df and query_df, and distCol."""
        return self._join(query_df, distCol)

    def _adopt(self, items: DataFrame) -> None:
        self._index_params()
        super()._adopt(items)
        self._indexed(self._items, self._conf(items.sparkSession))

    def _search(self, item_df: DataFrame, queries: Inputs, conf: Conf) -> StoredRows:
        items = self._inputs(item_df, conf)
        indexes = self._indexed(item_df, conf)
        settings = self._settings(items, queries, self._index_params())
        job = in_memory_job("Search", settings, search_indexes)
        conf = conf.pinned_to(indexes.device)
        return run_row_job({"indexes": indexes.stored, "queries": queries}, job, conf)[0]

    def _indexed(self, item_df: DataFrame, conf: Conf) -> _Indexes:
        """The indexes, which are built again only for new ids, or new params that shape them."""
        items = self._inputs(item_df, conf)
        params = self._index_params()
        kept = self._indexes
        if not (
            kept
            and kept.items is item_df
            and params.shares_index_with(kept.params)
            and (items.spec, conf.device) == (kept.spec, kept.asked_device)
        ):
            settings = self._settings(items, items, params)
            job = in_memory_job(
                "Search", settings, build_indexes, gpu_library="cuvs", prefers_cpu=index_prefers_cpu
            )
            stored, report = run_row_job({"items": items}, job, conf)
            kept = _Indexes(
                stored=stored,
                items=item_df,
                params=params,
                spec=items.spec,
                asked_device=conf.device,
                device=report.device,
            )
            self._indexes = kept
            self.fit_report = report
        if kept.device == "cpu" and (idle := sorted(GPU_ONLY & params.params.keys())):
            warn(f"On CPUs, these algoParams have no effect: {', '.join(idle)}.")
        return kept


class ApproximateNearestNeighbors(
    SearchEstimator[ApproximateNearestNeighborsModel], _ApproximateParams
):
    """Finds most of each query's k nearest items, with FAISS on CPUs and cuVS on GPUs.

    ``fit`` builds an index of each rank's items, which stays on the executors. ``algorithm``
    chooses its kind and ``algoParams`` its params; those left out are tuned on the queries. The
    model's ``kneighbors`` returns the same frames as that of :class:`NearestNeighbors`.

    Reference: Jégou, Douze and Schmid, "Product quantization for nearest neighbor search", 2011.
    """

    _rules: ClassVar = _RULES
    _model_class = ApproximateNearestNeighborsModel
    _aliases: ClassVar = {"n_neighbors": Alias("k"), "algo_params": Alias("algoParams")}
