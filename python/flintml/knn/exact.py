"""NearestNeighbors."""

from pyspark.sql import DataFrame

from flintml.knn.base import SearchEstimator, SearchModel
from flintml.solvers.neighbors.jobs import exact_prefers_cpu, search_exactly
from flintml.spark.conf import Conf
from flintml.spark.data.columns import Inputs
from flintml.spark.runtime.job import in_memory_job
from flintml.spark.runtime.request import StoredRows
from flintml.spark.runtime.retry import run_row_job


class NearestNeighborsModel(SearchModel):
    """The items of :class:`NearestNeighbors`. ``fit_report`` is that of the latest search."""

    def exactNearestNeighborsJoin(self, query_df: DataFrame, distCol: str = "distCol") -> DataFrame:
        """A row for each neighbor of each query: structs item_df and query_df, and distCol."""
        return self._join(query_df, distCol)

    def _search(self, item_df: DataFrame, queries: Inputs, conf: Conf) -> StoredRows:
        items = self._inputs(item_df, conf)
        settings = self._settings(items, queries)
        job = in_memory_job(
            "Search", settings, search_exactly, gpu_library="cuvs", prefers_cpu=exact_prefers_cpu
        )
        found, self.fit_report = run_row_job({"items": items, "queries": queries}, job, conf)
        return found


class NearestNeighbors(SearchEstimator[NearestNeighborsModel]):
    """Finds each query's k nearest items by Euclidean distance, as brute force in float64 would."""

    _model_class = NearestNeighborsModel
