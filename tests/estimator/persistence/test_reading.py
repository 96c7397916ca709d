"""Reads are selective, and a file that cannot be used is named."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pyspark.ml import PipelineModel
from pyspark.ml import feature as stock
from pyspark.ml.linalg import SparseMatrix, Vectors
from scipy.sparse import csr_array

import flintml
from flintml.classification import LogisticRegressionModel
from flintml.clustering import KMeansModel
from flintml.errors import ModelFileError
from flintml.feature import PCAModel
from flintml.formats import parquet_writer
from flintml.predictors.kmeans import KMeansPredictor
from flintml.predictors.linear import LogisticPredictor
from flintml.predictors.pca import PCAPredictor
from flintml.spark.classic.hadoop_folder import HadoopFolder
from flintml.spark.report import FitReport
from tests.estimator.persistence.conftest import CENTERS

METADATA, SIDE, DATA = "metadata/part-00000", "flintml.json", "data/part-00000.parquet"


@pytest.fixture
def downloads(monkeypatch):
    names, download = [], HadoopFolder.download

    def note(folder, child, into):
        names.append(child)
        download(folder, child, into)

    monkeypatch.setattr(HadoopFolder, "download", note)
    return names


def test_metadata_needs_neither_the_data_nor_pyspark(saved):
    shutil.rmtree(saved / "data")
    code = (
        "import flintml, json, sys; print(json.dumps(flintml.read_metadata('model'))); "
        "assert not {'pyspark', 'pyarrow', 'numpy'} & set(sys.modules)"
    )
    found = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=saved.parent))
    assert found == flintml.read_metadata(saved)
    assert found["class"] == "org.apache.spark.ml.clustering.KMeansModel"
    assert found["params"].items() >= {"k": 3, "num_workers": 2, "maxIter": 20}.items()
    assert (found["flintmlVersion"], found["formatVersion"]) == (flintml.__version__, 1)


def test_metadata_of_mllibs_own_files(spark, saved):
    (saved / SIDE).unlink()
    found = flintml.read_metadata(saved)
    assert (found["sparkVersion"], found["flintmlVersion"]) == (spark.version, None)


def test_only_what_is_used_is_copied(saved, store, downloads):
    for unused in ("notes.txt", "data/_SUCCESS", "data/_temporary/part-1"):
        (saved / unused).parent.mkdir(exist_ok=True)
        (saved / unused).touch()
    KMeansModel.load(str(saved))
    assert not downloads
    flintml.read_metadata(f"{store}/model")
    assert set(downloads) == {METADATA, SIDE}
    assert_array_equal(KMeansModel.load(f"{store}/model").clusterCenters(), CENTERS)
    assert set(downloads) == {METADATA, SIDE, DATA}


def edit(**changes):
    return lambda file: file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def write(data):
    return lambda file: file.write_bytes(data)


def retable(change):
    return lambda file: pq.write_table(change(pq.read_table(file)), file)


def flip_a_value(file):
    pq.write_table(pq.read_table(file), file, compression="none", write_page_checksum=True)
    file.write_bytes(file.read_bytes().replace(np.float64(7).tobytes(), np.float64(6).tobytes()))


DAMAGE = {
    "empty metadata": (METADATA, write(b"")),
    "a list for metadata": (METADATA, write(b"[]")),
    "no metadata": (METADATA, Path.unlink),
    "no uid": (METADATA, edit(uid=None)),
    "another class": (METADATA, edit(**{"class": "org.example.Model"})),
    "a newer param": (METADATA, edit(paramMap={"futureParam": 1})),
    "a null param": (METADATA, edit(paramMap={"featuresCol": None})),
    "a param of another type": (METADATA, edit(paramMap={"k": "three"})),
    "another program's side file": (SIDE, write(b"{}")),
    "a newer format": (SIDE, edit(formatVersion=3)),
    "a bad report": (SIDE, edit(fitReport=[1])),
    "empty data": (DATA, write(b"")),
    "a flipped value": (DATA, flip_a_value),
    "another table": (DATA, retable(lambda table: pa.table({"a": [1]}))),
    "another type": (DATA, retable(lambda table: table.set_column(1, "clusterCenter", table[0]))),
    "a lost center": (DATA, retable(lambda table: table[1:])),
    "a stray file": ("data/Thumbs.db", write(b"thumbs")),
}


@pytest.mark.parametrize(("name", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_file_that_cannot_be_used_is_named(saved, name, damage):
    damage(saved / name)
    with pytest.raises(ModelFileError, match=".*".join(["model/", *name.split("/")])):
        KMeansModel.load(str(saved))


def test_a_remote_file_is_named_by_its_own_path(saved, store):
    (saved / DATA).write_bytes((saved / DATA).read_bytes()[:-9])
    (saved / "data/.part-00000.parquet.crc").unlink()
    with pytest.raises(ModelFileError, match=f"{store}/model/{DATA} is damaged"):
        KMeansModel.load(f"{store}/model")


def test_another_models_data_file_is_refused(spark, tmp_path):
    PCAModel(PCAPredictor(np.eye(2), np.ones(2))).save(str(tmp_path / "model"))
    shutil.copy(tmp_path / "model" / DATA, tmp_path / "model/data/a.parquet")
    with pytest.raises(ModelFileError, match=r"model/data.*holds 2 models"):
        PCAModel.load(str(tmp_path / "model"))


def test_a_report_with_more_fields_loads(saved):
    side = json.loads((saved / SIDE).read_text())
    side["fitReport"] = {**vars(FitReport("cpu", "jar", 1, [5], [], 1, {})), "newer": 1}
    (saved / SIDE).write_text(json.dumps(side))
    assert KMeansModel.load(str(saved)).fit_report.rows_per_rank == [5]


def test_wide_coefficients_and_bounds_stay_sparse_and_mllib_loads_them(spark, tmp_path):
    num_features, path = 1 << 20, str(tmp_path / "model")
    coefficients = csr_array(
        ([1.0, -2.0, 3.0], [7, 9, num_features - 1], [0, 1, 2, 3]), shape=(3, num_features)
    )
    bound = SparseMatrix(3, num_features, [0, 0, 1, 1], [9], [-np.inf], True)
    model = LogisticRegressionModel(LogisticPredictor(coefficients, np.zeros(3), 3, True))
    model._set(lowerBoundsOnCoefficients=bound).save(path)
    assert sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) < 50_000
    loaded, row = (
        LogisticRegressionModel.load(path),
        Vectors.sparse(num_features, [9, num_features - 1], [1, 1]),
    )
    assert (loaded._predictor.coefficients != coefficients).nnz == 0
    assert loaded.getLowerBoundsOnCoefficients().values.tolist() == [-np.inf]
    PipelineModel([loaded]).save(str(tmp_path / "pipeline"))
    stage = PipelineModel.load(str(tmp_path / "pipeline")).stages[0]
    for each in (loaded, loaded._stock_class.load(path), stage):
        assert each.predictRaw(row).toArray().tolist() == [0, -2, 3]


def test_many_centers_are_many_groups_of_rows(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_writer, "_GROUP_BYTES", 64)
    KMeansModel(KMeansPredictor(CENTERS)).save(str(tmp_path / "model"))
    assert pq.read_metadata(tmp_path / "model" / DATA).num_row_groups == 2
    assert_array_equal(KMeansModel.load(str(tmp_path / "model")).clusterCenters(), CENTERS)


def test_a_matrix_too_large_for_one_value_has_a_file_of_its_own(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_writer, "_MAX_VALUE_BYTES", 64)
    monkeypatch.setattr(parquet_writer, "_GROUP_BYTES", 40)
    PCAModel(PCAPredictor(CENTERS.T, np.ones(3) / 3)).save(path := str(tmp_path / "model"))
    (file,) = tmp_path.glob("model/arrays/*.parquet")
    assert pq.read_metadata(file).num_row_groups == 3
    assert flintml.read_metadata(path)["formatVersion"] == 2
    assert_array_equal(PCAModel.load(path).pc.toArray(), CENTERS.T)
    with pytest.raises(Exception, match=r"flintml\.feature\.PCAModel"):
        stock.PCAModel.load(path)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ModelFileError, match=f"{file.name} is damaged"):
        PCAModel.load(path)
