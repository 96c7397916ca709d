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
    """The params that choose and tune the index."""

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
    """The ranks' stored indexes, and what they were built from."""

    stored: StoredRows
    items: DataFrame
    params: IndexParams
    spec: RowSpec
    asked_device: str
    device: str


class ApproximateNearestNeighborsModel(SearchModel, _ApproximateParams):
    """The items of an approximate neighbor search, with an index of each rank's share.

    ``ApproximateNearestNeighbors.fit`` returns this model. Search it with ``kneighbors`` or
    ``approxSimilarityJoin``: it has no ``transform``. ``fit_report`` describes the latest build of
    the indexes.
    """

    _rules: ClassVar = _RULES
    _settable: ClassVar = (*SearchModel._settable, "algorithm", "algoParams", "metric")

    _indexes: _Indexes | None = None

    def approxSimilarityJoin(self, query_df: DataFrame, distCol: str = "distCol") -> DataFrame:
        """Join each query with its ``k`` nearest items.

        Returns:
            A row for each pair, with the structs ``item_df`` and ``query_df``, and their distance
                in the column that ``distCol`` names.
        """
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
    """Approximate k-nearest-neighbor search, with FAISS on CPUs and cuVS on GPUs.

    ``fit`` builds an index of each rank's items, which stays on the executors. A search visits only
    part of it, and so trades speed against

        recall = true neighbors found / k

    Search params that ``algoParams`` leaves out are tuned on the queries, for a recall of 0.95.
    MLlib has no such estimator, so the params are spark-rapids-ml's.

    Args:
        k: How many neighbors to find for each query. Default 5.
        inputCol: The column of vectors or arrays, or a list of numeric columns. Default "features".
        idCol: A column of unique integers or strings. If it is unset, "unique_id" is added.
        algorithm: The kind of index: "ivfflat" (the default), "ivfpq" or "cagra".
        algoParams: A dict of the index's params, such as ``nlist`` and ``nprobe``.
        metric: "euclidean" (the default), "sqeuclidean", "inner_product" or "cosine".
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.knn import ApproximateNearestNeighbors
        >>> df = spark.range(100).selectExpr("id", "array(double(id), 0d) AS features")
        >>> model = ApproximateNearestNeighbors(k=1, idCol="id", num_workers=1).fit(df)
        >>> items, queries, neighbors = model.kneighbors(df.where("id = 7"))
        >>> neighbors.first().indices
        [7]

    References:
        Jégou, Douze and Schmid, "Product quantization for nearest neighbor search", 2011.
    """

    _rules: ClassVar = _RULES
    _model_class = ApproximateNearestNeighborsModel
    _aliases: ClassVar = {"n_neighbors": Alias("k"), "algo_params": Alias("algoParams")}
