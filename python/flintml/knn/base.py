"""What exact and approximate search share: params, ids, and the frames that come back."""

import functools
from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

from pyspark.ml.param import TypeConverters
from pyspark.ml.param.shared import HasInputCol
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import (
    ArrayType,
    BinaryType,
    DataType,
    DoubleType,
    LongType,
    StructField,
    StructType,
)

from flintml.compute.neighbors.index_params import IndexParams
from flintml.errors import FlintError, InvalidParamError
from flintml.estimator import validation
from flintml.estimator.base import BaseEstimator
from flintml.estimator.ids import KeptFrame, with_fixed_ids, with_new_ids
from flintml.estimator.model import BaseModel
from flintml.estimator.params import HasInputCols, new_param
from flintml.solvers.neighbors.jobs import SearchSettings
from flintml.spark.backend import backend_of
from flintml.spark.conf import Conf
from flintml.spark.data.arrow import require_pandas
from flintml.spark.data.columns import Inputs, feature_column, quoted, resolve, select_inputs
from flintml.spark.runtime.request import StoredRows
from flintml.spark.runtime.retry import require_batch
from flintml.spark.stock_errors import spark_errors
from flintml.spark.storage.folder import Folder

M = TypeVar("M", bound="SearchModel")

RULES = {"k": validation.at_least(1), "idCol": validation.NOT_EMPTY, **validation.RUN}


class SearchParams(HasInputCols, HasInputCol):
    """The params that exact and approximate search share."""

    k = new_param("k", "how many neighbors to find for each query", TypeConverters.toInt)
    idCol = new_param(
        "idCol",
        "a column of unique integers or strings; unset, the column unique_id is added",
        TypeConverters.toString,
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(k=5, inputCol="features", idCol="unique_id")

    def getInputCol(self) -> Any:
        """The column, or as in spark-rapids-ml the list of columns."""
        return self._features()


class SearchModel(BaseModel, SearchParams):
    """Base class of the search models, which hold their items as a DataFrame."""

    _rules: ClassVar = RULES
    _frames: ClassVar = {"items": "_items"}
    _settable: ClassVar[tuple[str, ...]] = ("k", "device", "num_workers", "verbose")

    _kept: KeptFrame
    _made_ids: str | None = None  # the column, if we added it
    _saved_count: int | None = None  # of the items, by the files that this model was loaded from

    @property
    def _items(self) -> DataFrame:
        return self._kept.get()

    @_items.setter
    def _items(self, saved: DataFrame) -> None:
        """A loaded model copies its items, since its folder may be overwritten or deleted."""
        self._kept = KeptFrame(saved, backend_of(saved.sparkSession).materialize)

    def kneighbors(
        self, query_df: DataFrame, sort_knn_df_by_query_id: bool = True
    ) -> tuple[DataFrame, DataFrame, DataFrame]:
        """Find each query's ``k`` nearest items. The search runs during this call.

        Args:
            query_df: The queries, with the same feature and id columns as the items.
            sort_knn_df_by_query_id: Whether to sort the neighbors by the query's id.

        Returns:
            The items with ids, the queries with ids, and the neighbors. Those have the columns
                ``query_<idCol>``, ``indices`` (the items' ids, nearest first) and ``distances``.
        """
        require_batch(query_df)
        if not isinstance(sort_knn_df_by_query_id, bool):
            raise InvalidParamError(
                f"sort_knn_df_by_query_id must be True or False. Got {sort_knn_df_by_query_id!r}. "
                "To change the number of neighbors, call setK."
            )
        require_pandas("to read the neighbors")
        validation.enforce(self, self._rules)
        item_df = self._items
        conf = self._conf(query_df.sparkSession)
        # A row that is both an item and a query has one id.
        queries = item_df if query_df is self._kept.source else self._with_ids(query_df)
        items, asked = (self._inputs(frame, conf) for frame in (item_df, queries))
        found = self._search(item_df, asked, conf).frame(
            StructType()
            .add("query", _carried_type(asked))
            .add("indices", ArrayType(_carried_type(items)))
            .add("distances", ArrayType(DoubleType()))
        )
        name = f"query_{self._resolve_ids(queries)[1].name}"
        neighbors = found.select(
            found["query"].cast(_shown_type(asked)).alias(name),
            found["indices"].cast(f"array<{_shown_type(items)}>").alias("indices"),
            "distances",
        )
        if sort_knn_df_by_query_id:
            neighbors = neighbors.sort(quoted(name))
        return item_df, queries, neighbors

    @abstractmethod
    def _search(self, item_df: DataFrame, queries: Inputs, conf: Conf) -> StoredRows: ...

    def _join(self, query_df: DataFrame, distCol: str) -> DataFrame:
        if not isinstance(distCol, str):
            raise InvalidParamError(
                f"distCol names the column of distances, so it must be a string. Got {distCol!r}. "
                "Unlike MLlib's LSH join, this one takes only the queries, and no threshold: it "
                "finds each one's k nearest items. To apply a threshold, filter its result."
            )
        if distCol.lower() in ("", "item_df", "query_df"):
            raise InvalidParamError(f"The distances cannot be called {distCol!r}. Set distCol.")
        items, queries, neighbors = self.kneighbors(query_df, sort_knn_df_by_query_id=False)
        zipped = functions.inline(functions.arrays_zip("indices", "distances"))
        pairs = neighbors.toDF("query", "indices", "distances").select("query", zipped)
        pairs = pairs.toDF("query_id", "item_id", "distance")
        changed = functions.raise_error(
            f"Id column {self.getOrDefault('idCol')!r} has lost a value that the search found. "
            "Use ids that do not change, or fit again."
        )
        added = self.getOrDefault("idCol") if queries.columns != query_df.columns else None
        for role, frame, hidden in (("item", items, self._made_ids), ("query", queries, added)):
            whole = functions.struct("*")
            whole = whole.dropFields(quoted(hidden)) if hidden else whole
            rows = frame.select(self._resolve_ids(frame)[0], whole).toDF("key", f"{role}_df")
            pairs = pairs.join(rows, pairs[f"{role}_id"] == rows["key"], "left")
            pairs = pairs.where(functions.when(rows["key"].isNull(), changed).otherwise(True))
            pairs = pairs.drop("key")
        return pairs.select("item_df", "query_df", pairs["distance"].alias(distCol))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        raise FlintError(f"{type(self).__name__} has no transform. Call kneighbors, or its join.")

    def _adopt(self, items: DataFrame) -> None:
        """Keep the items, and make their ids once and for all."""
        if not self.isSet("idCol"):
            self._made_ids = self.getOrDefault("idCol")
            while self._made_ids in map(str.lower, items.columns):
                self._made_ids += "_dedup"
            self._setDefault(idCol=self._made_ids)
        feature_column(items, self._features())  # Before the cost of a copy.
        make = with_new_ids if self._made_ids else with_fixed_ids
        self._kept = KeptFrame(items, functools.partial(make, name=self.getOrDefault("idCol")))

    def _with_ids(self, queries: DataFrame) -> DataFrame:
        feature_column(queries, self._features())
        name = self.getOrDefault("idCol")
        # The items that kneighbors gave back have the column, for one.
        has_ids = self.isSet("idCol") or name in map(str.lower, queries.columns)
        return (with_fixed_ids if has_ids else with_new_ids)(queries, name)

    def _inputs(self, df: DataFrame, conf: Conf) -> Inputs:
        name = self.getOrDefault("idCol")
        return select_inputs(df, self._features(), ids=name, float32=conf.float32_inputs)

    def _resolve_ids(self, df: DataFrame) -> tuple[Column, StructField]:
        return resolve(df, self.getOrDefault("idCol"), "id")

    def _settings(
        self, items: Inputs, queries: Inputs, params: IndexParams | None = None
    ) -> SearchSettings:
        text_items, text_queries = (rows.spec.id_type == "binary" for rows in (items, queries))
        k = self.getOrDefault("k")
        column = self.getOrDefault("idCol")
        return SearchSettings(k, column, text_items, text_queries, params)

    def _extras(self) -> dict[str, Any]:
        return {"madeIds": self._made_ids, "items": self._items.count(), **super()._extras()}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        super()._restore_extras(extras)
        self._made_ids = extras["madeIds"]
        self._saved_count = extras.get("items")

    def _read_frames(self, folder: Folder) -> None:
        try:
            super()._read_frames(folder)  # It reads every item, to copy them.
        except spark_errors() as error:
            cause = str(getattr(error, "java_exception", error)).partition("\n")[0]
            raise ValueError(f"its items cannot be read: {cause}") from error
        if self._saved_count is not None and (found := self._items.count()) != self._saved_count:
            raise ValueError(f"its items folder holds {found:,} rows, not {self._saved_count:,}.")


class SearchEstimator(BaseEstimator[M], SearchParams):
    """Base class of the search estimators, whose ``fit`` gives the items ids and keeps them."""

    _rules: ClassVar = RULES
    _model_class: ClassVar[type]

    def _fit_model(self, dataset: DataFrame) -> M:
        require_batch(dataset)
        self._check_params()
        model = self._copyValues(self._model_class()._resetUid(self.uid))
        model._adopt(dataset)
        model._inputs(model._items, self._conf(dataset.sparkSession))
        return model


def _carried_type(rows: Inputs) -> DataType:
    return BinaryType() if rows.spec.id_type == "binary" else LongType()


def _shown_type(rows: Inputs) -> str:
    return "string" if rows.spec.id_type == "binary" else "long"
