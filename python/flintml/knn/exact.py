"""The NearestNeighbors estimator and its model."""

from typing import ClassVar

from pyspark.sql import DataFrame

from flintml.estimator.cuml_aliases import NOT_NEEDED, Alias
from flintml.knn.base import SearchEstimator, SearchModel
from flintml.solvers.neighbors.jobs import exact_prefers_cpu, search_exactly
from flintml.spark.conf import Conf
from flintml.spark.data.columns import Inputs
from flintml.spark.runtime.job import in_memory_job
from flintml.spark.runtime.request import StoredRows
from flintml.spark.runtime.retry import run_row_job


class NearestNeighborsModel(SearchModel):
    """The items of an exact neighbor search.

    ``NearestNeighbors.fit`` returns this model. Search it with ``kneighbors`` or
    ``exactNearestNeighborsJoin``: it has no ``transform``. ``fit_report`` describes the latest
    search.
    """

    def exactNearestNeighborsJoin(self, query_df: DataFrame, distCol: str = "distCol") -> DataFrame:
        """Join each query with its ``k`` nearest items.

        Returns:
            A row for each pair, with the structs ``item_df`` and ``query_df``, and their distance
                in the column that ``distCol`` names.
        """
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
    """Exact k-nearest-neighbor search by Euclidean distance.

    For each query q, it finds the ``k`` items x with the smallest

        distance = sqrt(sum((q - x)^2))

    as brute force in float64 would. ``fit`` keeps the items, and the model's ``kneighbors``
    searches them. MLlib has no such estimator, so the params are spark-rapids-ml's.

    Args:
        k: How many neighbors to find for each query. Default 5.
        inputCol: The column of vectors or arrays, or a list of numeric columns. Default "features".
        idCol: A column of unique integers or strings. If it is unset, "unique_id" is added.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.knn import NearestNeighbors
        >>> rows = [(0, [0.0]), (1, [1.0]), (2, [5.0])]
        >>> df = spark.createDataFrame(rows, "id long, features array<double>")
        >>> model = NearestNeighbors(k=2, idCol="id", num_workers=1).fit(df)
        >>> items, queries, neighbors = model.kneighbors(df.where("id = 2"))
        >>> neighbors.collect()
        [Row(query_id=2, indices=[2, 1], distances=[0.0, 4.0])]
    """

    _model_class = NearestNeighborsModel
    _aliases: ClassVar = {"n_neighbors": Alias("k"), "batch_size": NOT_NEEDED}
