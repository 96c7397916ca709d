"""What ``load_local`` takes for rows and files, and what it says of the rest."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from pyspark.ml.linalg import Vectors
from pyspark.sql import Row
from scipy.sparse import coo_matrix, csc_array, csr_array

import flintml
from flintml.errors import FlintError, InvalidDataError, ModelFileError
from tests.serving.comparing import V1
from tests.support.frames import sample, sparse

X = sample()[0]
DATA = "data/part-00000.parquet"


def load(name):
    return flintml.load_local(V1 / name / "model")


def copy_of(name, tmp_path):
    return shutil.copytree(V1 / name / "model", tmp_path / "model")


def as_saved_by_spark(row):
    stored = np.flatnonzero(row)
    return {"type": 0, "size": 4.0, "indices": stored, "values": row[stored]}


def backwards(x):
    """CSR whose columns are out of order."""
    flipped = csr_array(x[:, ::-1])
    return csr_array((flipped.data, 3 - flipped.indices, flipped.indptr), x.shape)


@pytest.mark.parametrize("name", ["KMeans", "LinearRegression", "GBTRegressor"])
def test_every_form_of_vectors_predicts_the_same(name):
    cells = [list, np.array, Vectors.dense, sparse, as_saved_by_spark, lambda r: csr_array([r])]
    forms = [
        *(X.astype(kind) for kind in (np.float32, np.int8, object)),
        *(make(X) for make in (np.asfortranarray, coo_matrix, csc_array, backwards, list)),
        X.tolist(),
        {"features": X},
        [{"features": row} for row in X.tolist()],
        *(pd.DataFrame({"features": list(map(make, X))}) for make in cells),
    ]
    model = load(name)
    expected = model.predict(X)
    assert len(set(expected)) > 2
    for form in forms:
        assert_allclose(model.predict(form), expected, 1e-13)
    assert model.predict(X[:0]).shape == (0,)


def test_rows_that_have_names_are_read_by_them(tmp_path):
    file = copy_of("LinearRegression", tmp_path) / "metadata/part-00000"
    params = {"paramMap": {"featuresCols": list("abcd")}}
    file.write_text(json.dumps(json.loads(file.read_text()) | params))
    model = flintml.load_local(tmp_path / "model")
    frame = pd.DataFrame(X, columns=list("abcd"))[list("dcba")]
    for rows in (
        [Row(**row) for row in frame.to_dict("records")],
        list(frame.itertuples(index=False)),
        [row for _, row in frame.iterrows()],
    ):
        assert_allclose(model.predict(rows), model.predict(X))
    with pytest.raises(InvalidDataError, match="Convert it to a pandas DataFrame"):
        model.predict(pa.Table.from_pandas(frame))


def out_of_range():
    x = csr_array(X)
    x.indices[0] = 9
    return x


BAD_ROWS = {
    "takes 4 features, but a row has 3": X[:, :3],
    r"shape \(4,\).*even for a single row": X[0],
    r"no column 'features'. They have 'a', 'b', 'c', 'd'": pd.DataFrame(X, columns=list("abcd")),
    "two columns 'features'": pd.DataFrame([[1, 2]], columns=["features"] * 2),
    "vectors of 3 and of 4 values": [[1, 2, 3, 4], [1, 2, 3]],
    "has no vector in row 1": {"features": [X[0], None]},
    "holds a None": [[1, 2, None, 4]],
    "holds '1.0'. Give numbers": np.ones((1, 4)).astype(str),
    "holds 1.5. Give a vector": {"features": [1.5]},
    "no valid sparse matrix": out_of_range(),
    "shapes are": {"features": X, "id": [1]},
    "'features', at index 0, holds NaN, so that row has no nearest center": X * np.nan,
    "'prediction' already exists": {"features": X, "prediction": X[:, 0]},
}


@pytest.mark.parametrize(("message", "rows"), BAD_ROWS.items(), ids=range(len(BAD_ROWS)))
def test_bad_rows_are_refused(message, rows):
    with pytest.raises(InvalidDataError, match=message):
        load("KMeans").transform(rows)


def test_a_model_says_what_it_does_not_give():
    with pytest.raises(FlintError, match=r"PCAModel\) gives no predictions. Use transform"):
        load("PCA").predict(X)
    with pytest.raises(FlintError, match="gives no probabilities"):
        load("GBTRegressor").predict_proba(X)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (V1 / "UMAP/model", "holds a flintml.umap.UMAPModel, and load_local cannot score that"),
        (V1 / "KMeans/estimator", "holds a flintml.clustering.KMeans,.*fitted model"),
        (V1 / "KMeans", "No model is there"),
        (V1 / "absent", "does not exist"),
        ("s3a://bucket/model", "Copy it to the local disk"),
    ],
)
def test_what_is_no_such_model_is_refused(path, message):
    with pytest.raises(ModelFileError, match=message):
        flintml.load_local(path)


@pytest.mark.parametrize(
    "params", [{"thresholds": [1.0]}, {"threshold": 2.0}, {"featuresCol": None}, {"threshold": "x"}]
)
def test_a_bad_param_names_its_file(tmp_path, params):
    file = copy_of("LogisticRegression", tmp_path) / "metadata/part-00000"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"paramMap": params}))
    with pytest.raises(ModelFileError, match="metadata/part-00000 is damaged"):
        flintml.load_local(tmp_path / "model")


def test_a_sparse_index_outside_its_vector_names_its_file(tmp_path):
    file = copy_of("LinearRegression", tmp_path) / DATA
    table = pq.read_table(file)
    vector = {"type": 0, "size": 4, "indices": [1 << 20], "values": [1.0]}
    pq.write_table(table.set_column(1, "coefficients", pa.array([vector], table[1].type)), file)
    with pytest.raises(ModelFileError, match=f"{DATA} is damaged"):
        flintml.load_local(tmp_path / "model")


def test_the_model_before_an_unfinished_overwrite_is_read(tmp_path):
    copy_of("KMeans", tmp_path).rename(tmp_path / ".model.flintml-old")
    with pytest.warns(UserWarning, match="has not ended"):
        assert len(flintml.load_local(tmp_path / "model").predict(X)) == len(X)


@pytest.mark.parametrize("lost", ["data", "metadata"])
def test_a_marked_backup_is_read_and_not_the_half_written_folder(tmp_path, lost):
    backup = copy_of("KMeans", tmp_path).rename(tmp_path / ".model.flintml-old")
    path = copy_of("PCA", tmp_path)
    assert flintml.read_metadata(path.as_uri())["class"].endswith("PCAModel")
    (backup / "_being_replaced").touch()
    shutil.rmtree(path / lost)
    with pytest.warns(UserWarning, match="has not ended"):
        assert repr(flintml.load_local(path)) == "LocalModel(KMeansModel)"
    with pytest.warns(UserWarning, match="has not ended"):
        assert flintml.read_metadata(path.as_uri())["class"].endswith("KMeansModel")
