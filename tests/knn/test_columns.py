"""Untidy columns: names that differ only in case, and the widest sparse vectors."""

import pytest
from pyspark.sql import functions as F

from flintml.clustering import DBSCAN
from flintml.errors import FlintError, InvalidParamError
from flintml.knn import ApproximateNearestNeighbors, NearestNeighbors
from tests.knn.frames import widest


@pytest.fixture(scope="module")
def rows(spark):
    return spark.range(6).selectExpr("id", "array(double(id)) as features", "'old' as Prediction")


@pytest.mark.parametrize("sensitive", [False, True])
def test_labels_replace_a_column_of_another_case_as_in_mllib(rows, set_conf, sensitive):
    set_conf("spark.sql.caseSensitive", str(sensitive))
    labelled = DBSCAN(eps=1, min_samples=2, num_workers=1).fit(rows).transform(rows)
    assert labelled.columns == ["id", "features", *["Prediction"] * sensitive, "prediction"]
    assert [row[0] for row in labelled.select("prediction").collect()] == [0] * 6


def test_a_searchs_columns_are_never_ambiguous(rows):
    items = rows.withColumn("Unique_ID", F.lit("old")).withColumn("DistCol", F.lit("old"))
    model = NearestNeighbors(k=1, num_workers=1).fit(items)
    pairs = model.exactNearestNeighborsJoin(items)
    found = pairs.select("item_df.unique_id", "query_df.distCol", "distCol").collect()
    assert list(map(tuple, found)) == [("old", "old", 0)] * 6
    with pytest.raises(InvalidParamError, match=r"'Item_DF'\. Set distCol"):
        model.exactNearestNeighborsJoin(items, "Item_DF")


@pytest.mark.slow
def test_the_widest_sparse_rows_give_a_result_or_their_size(spark):
    rows, options = widest(spark), {"idCol": "id", "num_workers": 2}
    labelled = DBSCAN(eps=1, **options).fit(rows).transform(rows)
    pairs = {(row.id % 4, row.prediction) for row in labelled.collect()}
    assert sorted(label for _, label in pairs) == [0, 1, 2, 3]
    found = NearestNeighbors(k=10, **options).fit(rows).kneighbors(rows)[2].collect()
    assert [sorted(row.indices) for row in found] == [[*range(i % 4, 40, 4)] for i in range(40)]
    with pytest.raises(FlintError, match=r"features needs about .* limit is .* Use exact search"):
        ApproximateNearestNeighbors(**options).fit(rows)
