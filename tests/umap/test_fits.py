"""All that needs umap-learn, which is slow to import and compile. A seed spares it one kernel."""

import pickle
import sys

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors
from scipy.sparse import csr_array, csr_matrix
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors

from flintml.errors import FlintError, InvalidDataError, InvalidParamError, ModelFileError
from flintml.predictors.umap import UMAPPredictor
from flintml.predictors.umap.metric import Metric
from flintml.solvers.umap import layout
from flintml.umap import UMAP, UMAPModel, estimator
from tests.knn.frames import widest
from tests.solvers.spoiling import KEEPING_DISTANCES, OVERWRITING, SPOILERS, spoil
from tests.support.frames import frame, sparse
from tests.umap.fitting import agreement, blobs, graph_batches, layout_settings, place_with

pytestmark = pytest.mark.timeout(600)  # The first test compiles umap-learn, beside other tests.


def fit(x, y=None, **changes):
    """A predictor in the order of ``x``, if its rows differ."""
    settings = layout_settings(**changes)
    batches = graph_batches(x, y, n_neighbors=settings.n_neighbors)
    places = layout.lay_out(layout.read_graph(batches), settings, layout.with_umap_learn)
    assert places.shape == (len(x), settings.n_components) and np.isfinite(places).all()
    ranks = np.lexsort(x.T).argsort()
    return UMAPPredictor(x, places[np.lexsort(layout.fitted_rows(batches).T)][ranks])


def places(model, df):
    return np.array([row[0] for row in model.transform(df).select("embedding").collect()], "f4")


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, *blobs(3, 20), sizes=[25, 35]).select("features").cache()


@pytest.fixture(scope="module")
def model(df):
    return UMAP(random_state=1, n_epochs=30, num_workers=2).fit(df)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::umap", "ignore:.*compatibility_layout")
def test_digits_are_as_trustworthy_as_with_umap_learn(spark):
    import umap

    x = load_digits().data
    ours = UMAP(random_state=0, labelCol="").fit(frame(spark, x, sizes=[800, 997]))
    assert sorted(map(tuple, ours.rawData)) == sorted(map(tuple, x))
    # It would find the same neighbors itself, but only after compiling a search.
    distances, rows = NearestNeighbors(n_neighbors=15).fit(x).kneighbors(x)
    graph = rows.astype(np.int32), distances.astype(np.float32)
    theirs = umap.UMAP(random_state=0, precomputed_knn=graph).fit_transform(x)
    found = trustworthiness(ours.rawData, ours.embedding, n_neighbors=15)
    assert found > trustworthiness(x, theirs, n_neighbors=15) - 0.01


@pytest.mark.slow
def test_the_optimizer_for_many_rows_is_nearly_as_trustworthy(monkeypatch):
    x = load_digits().data
    classic = fit(x, n_epochs=200).embedding
    monkeypatch.setattr(layout, "_MAX_CLASSIC_ROWS", 100)
    quick, again = (fit(rows, n_epochs=200).embedding for rows in (x, x[::-1]))
    np.testing.assert_array_equal(quick, again[::-1])
    assert not np.array_equal(quick, classic)
    found, best = (trustworthiness(x, places, n_neighbors=15) for places in (quick, classic))
    assert found > best - 0.01


def test_held_out_digits_land_as_well_as_fitted_ones():
    x, y = load_digits(return_X_y=True)
    new = np.arange(len(x)) % 3 == 0
    fitted = fit(x[~new], n_epochs=200)
    found = place_with(fitted, Metric(), layout_settings())(x[new])
    assert agreement(fitted.embedding, y[~new], found, y[new]) > 0.96
    # Against a third of the rows that the layout placed itself.
    own = trustworthiness(x[~new][::2], fitted.embedding[::2], n_neighbors=15)
    assert trustworthiness(x[new], found, n_neighbors=15) > own - 0.01


def test_labels_part_rows_that_are_mixed():
    x, labels = blobs(2, 100, apart=0)
    assert agreement(fit(x, n_epochs=100).embedding, labels) < 0.7
    assert agreement(fit(x, labels + 0.5, n_epochs=100).embedding, labels) > 0.95


@pytest.mark.parametrize("parts", [2, 12])
def test_parts_that_no_edge_joins_stay_apart(parts):
    x, labels = blobs(parts, 20, num_features=30, apart=1e6)
    assert agreement(fit(x, n_epochs=100).embedding, labels) == 1


def test_rows_that_lose_all_edges_join_a_neighbor():
    x, labels = blobs(2, 40)
    x[0] += 5  # Nobody's neighbor.
    assert agreement(fit(x, set_op_mix_ratio=0.0, n_epochs=50).embedding, labels) == 1


@pytest.mark.parametrize(
    "x",
    [np.ones((100, 3)), np.eye(40), blobs(3, 1)[0].repeat(40, axis=0)],
    ids=["one row", "equidistant", "three rows"],
)
def test_copies_and_ties_repeat_bit_for_bit(x):
    first, *others = (fit(x, n_epochs=11).embedding for _ in range(3))
    np.testing.assert_array_equal(others, [first, first])


@pytest.mark.parametrize(("count", "components"), [(1, 2), (2, 1), (3, 2), (4, 2), (5, 9), (15, 2)])
def test_fewer_rows_than_neighbors(count, components):
    x, settings = blobs(1, count)[0], {"n_components": components, "n_epochs": 11}
    fitted = fit(x, **settings)
    assert len(np.unique(fitted.embedding, axis=0)) == count
    assert np.isfinite(place_with(fitted, Metric(), layout_settings(**settings))(-x)).all()


def test_the_model_follows_the_rows_and_the_seed(spark, df, model):
    x = blobs(3, 20)[0]
    other = UMAP(random_state=1, n_epochs=30, labelCol="").fit(frame(spark, x[::-1].copy()))
    np.testing.assert_array_equal(other.embedding, model.embedding)
    assert (model.n_cols, model.dtype, model.embedding.dtype) == (5, "float64", np.float32)
    assert model.fit_report.rows_per_rank == [25, 35] and "layout" in model.fit_report.seconds
    assert model.transform(df).dtypes[1:] == [("embedding", "array<float>")]
    order = [np.flatnonzero((model.rawData == row).all(axis=1))[0] for row in x]
    np.testing.assert_array_equal(places(model, df), model.embedding[order])


def test_a_param_that_shaped_the_embedding_cannot_change(df, model):
    with pytest.raises(InvalidParamError, match="fitted with metric='euclidean'"):
        model.transform(df, {model.metric: "hamming"})


def test_a_column_named_label_supervises_with_a_warning(spark, model):
    x = blobs(3, 20)[0]
    with pytest.warns(UserWarning, match="makes this UMAP fit supervised"):
        other = UMAP(random_state=1, n_epochs=30).fit(frame(spark, x, np.arange(60) % 2))
    assert not np.array_equal(np.sort(other.embedding, 0), np.sort(model.embedding, 0))


@pytest.mark.parametrize("arrow_udfs", [True, False])
def test_transform_in_any_layout_and_form(spark, model, monkeypatch, arrow_udfs):
    if not arrow_udfs:
        monkeypatch.setattr("flintml.spark.transform.udf.has_arrow_udfs", lambda: False)
    x = blobs(3, 20)[0].round()
    settings = model._layout_settings(*model._curve)
    wanted = place_with(model._predictor, Metric(), settings)(x)
    mixed = frame(spark, x, sizes=[1, 0, 59], vectors=(sparse, Vectors.dense))
    np.testing.assert_array_equal(places(model, mixed), wanted)


@pytest.mark.parametrize(
    ("vector", "complaint"),
    [
        (Vectors.dense(1, np.nan, 3, 4, 5), "'features', at index 1, holds NaN"),
        (Vectors.dense(1, 2), "takes 5 features, but a row has 2"),
        (None, "hold a null"),
    ],
    ids=["nan", "size", "null"],
)
def test_a_bad_row_fails_transform_only_when_it_runs(spark, model, vector, complaint):
    rows = spark.createDataFrame([(Vectors.dense([1] * 5),), (vector,)], ["features"]).coalesce(1)
    lazy = model.transform(rows)
    with pytest.raises(Exception, match=complaint):
        lazy.collect()


def test_a_wide_sparse_model_in_pieces_and_in_a_pipeline(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("flintml.predictors.umap.PIECE_BYTES", 1000)
    columns = [[group * 10**6, 10**7 + row] for group in range(3) for row in range(group, 60, 3)]
    rows = [(Vectors.sparse(2 * 10**7, pair, [3, 1 + pair[1] % 7]),) for pair in columns]
    df = spark.createDataFrame(rows, ["features"]).coalesce(2)
    options = {"metric": "minkowski", "metric_kwds": {"p": 3}, "sample_fraction": 0.8}
    fitted = Pipeline(stages=[UMAP(random_state=0, n_epochs=30, **options)]).fit(df)
    path = tmp_path / "pipeline"
    fitted.save(str(path))
    (model,), (loaded,) = fitted.stages, PipelineModel.load(str(path)).stages
    assert type(loaded.rawData) is csr_matrix and 35 < loaded.rawData.shape[0] < 58
    assert (csr_array(loaded.rawData) != model._predictor.rows).nnz == 0
    assert loaded.getMetricKwds() == {"p": 3}
    np.testing.assert_array_equal(places(loaded, df), places(model, df))

    *others, last = sorted(path.glob("stages/*/data/*.parquet"))
    assert others
    last.unlink()
    with pytest.raises(ModelFileError, match="rows, and not"):
        UMAPModel.load(str(last.parents[1]))


def test_places_replace_a_column_of_another_case_as_in_mllib(df, model):
    embedded = model.transform(df.selectExpr("'old' as Embedding", "features"))
    assert embedded.dtypes == [("embedding", "array<float>"), ("features", "vector")]


@pytest.mark.slow
def test_the_widest_sparse_rows(spark, tmp_path):
    rows = widest(spark)
    UMAP(n_neighbors=5, random_state=0, num_workers=2).fit(rows).save(str(tmp_path / "model"))
    assert agreement(places(UMAPModel.load(str(tmp_path / "model")), rows), np.arange(40) % 4) == 1


@pytest.mark.in_ci("tiny_scale", "sentinels")
@pytest.mark.parametrize("spoiler", KEEPING_DISTANCES | OVERWRITING)
def test_spoiled_clusters_stay_together(spoiler):
    x, labels = blobs(3, 60)
    spoiled = spoil(x, SPOILERS[spoiler], 0)
    (known, new), (kept, new_kept) = (
        (part[::2], part[1::2]) for part in (spoiled.x, spoiled.intact)
    )
    fitted = fit(known, n_neighbors=8)
    placed = place_with(fitted, Metric(), layout_settings(n_neighbors=8))(new)
    ours = fitted.embedding[kept], labels[::2][kept]
    assert np.isfinite(placed).all()
    assert agreement(*ours) == agreement(*ours, placed[new_kept], labels[1::2][new_kept]) == 1


def test_a_damaged_page_is_refused(model, tmp_path):
    model.save(str(tmp_path / "model"))
    part = next(tmp_path.glob("model/data/*.parquet"))
    data = bytearray(part.read_bytes())
    data[data.index(model.embedding[1].tobytes())] ^= 1
    part.write_bytes(data)
    with pytest.raises(ModelFileError, match=r"CRC|FAILED_READ_FILE"):  # Connect says the latter.
        UMAPModel.load(str(tmp_path / "model"))


def test_a_model_needs_no_library_and_cannot_be_changed(df, model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    model.save(str(tmp_path / "model"))
    wanted = places(model, df)
    np.testing.assert_array_equal(places(UMAPModel.load(str(tmp_path / "model")), df), wanted)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).rawData, model.rawData)
    with pytest.raises(ValueError, match="read-only"):
        model.embedding[0] = 0
    with pytest.raises(InvalidDataError, match="'embedding' already exists"):
        model.transform(model.transform(df))


def test_a_missing_library_is_found_before_any_work(df, monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    monkeypatch.delattr(estimator, "run_row_job")
    with pytest.raises(FlintError, match="pip install umap-learn"):
        UMAP().fit(df)


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ({"n_neighbors": 1}, "n_neighbors must be at least 2"),
        ({"metric": "haversine"}, "metric must be"),
        ({"metric_kwds": {"p": 3}}, 'only for "minkowski"'),
        ({"metric": "minkowski", "metric_kwds": {"p": 0}}, "above 0"),
        ({"a": 1.0}, "both a and b"),
        ({"min_dist": 2.0}, "at most spread"),
        ({"sample_fraction": 0.0}, "sample_fraction must be above 0"),
        ({"random_state": -1}, "random_state must be from 0"),
        ({"build_algo": "nn_descent", "metric": "l1"}, "takes only the metrics"),
        ({"build_kwds": {"nnd_graph_degree": 32}}, "tunes itself"),
        ({"precomputed_knn": np.eye(3)}, "rows by position"),
        ({"device_ids": [0, 1]}, "Spark assigns"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_param_that_cannot_be_honoured_is_refused(df, params, complaint):
    with pytest.raises(InvalidParamError, match=complaint):
        UMAP(**params).fit(df)
