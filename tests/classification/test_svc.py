"""LinearSVC's optimum, labels and threshold, beside MLlib's."""

import numpy as np
import pytest
from pyspark.ml.classification import OneVsRest, OneVsRestModel
from pyspark.ml.linalg import Vectors

import flintml
from benchmarks.data import SparseDataset
from benchmarks.losses import hinge_loss, penalized
from flintml.classification import LinearSVC, LinearSVCModel
from flintml.errors import InvalidDataError, InvalidParamError
from tests.support.frames import frame, sample

X, Y = sample()
W = 0.5 + np.arange(len(X)) % 4


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, X, Y, W)


@pytest.fixture(scope="module")
def model(df):
    return LinearSVC(regParam=0.01, num_workers=1).fit(df)


@pytest.mark.classic
@pytest.mark.in_ci("weighted")
@pytest.mark.parametrize(
    "params",
    [{}, {"fitIntercept": False}, {"standardization": False}],
    ids=["weighted", "no-intercept", "unstandardized"],
)
def test_the_objective_is_mllibs(spark, params):
    df = frame(spark, np.c_[X, np.full(len(X), 2.0)], Y, W)
    kinds = LinearSVC, LinearSVC._stock_class
    ours, stock = (kind(regParam=0.1, weightCol="w", **params).fit(df) for kind in kinds)
    least = stock.summary().objectiveHistory[-1]
    assert least * (1 - 1e-3) < ours.fit_report.objective < least * (1 + 1e-6)
    # The penalty's curvature bounds how far from the optimum MLlib can have stopped.
    distance = np.sqrt(2 * (least - ours.fit_report.objective + 1e-6) / 0.1)
    np.testing.assert_allclose(ours.coefficients, stock.coefficients, atol=distance)
    assert ours.coefficients[-1] == 0
    assert repr(ours) == repr(stock).replace(stock.uid, ours.uid)


@pytest.mark.slow
@pytest.mark.classic
@pytest.mark.filterwarnings("ignore:LinearSVC did not converge")
@pytest.mark.parametrize(("num_features", "reg_param"), [(1 << 12, 0.1), (1 << 16, 1e-3)])
def test_wide_sparse_rows_end_no_higher_than_in_mllib(spark, num_features, reg_param):
    data = SparseDataset(20_000, num_features, partitions=1)
    df = data.frame(spark).localCheckpoint()
    kinds = LinearSVC, LinearSVC._stock_class
    objective = penalized(hinge_loss)
    ours, stock = (objective(kind(regParam=reg_param).fit(df), data) for kind in kinds)
    assert ours <= stock


@pytest.mark.parametrize("threshold", [-np.inf, -0.5, 2.0, np.inf])
def test_any_threshold_predicts_and_is_saved(model, df, tmp_path, threshold):
    model = model.copy().setThreshold(threshold)
    wanted = (X @ model.coefficients.toArray() + model.intercept > threshold).tolist()
    assert [row.prediction for row in model.transform(df).collect()] == wanted
    assert [model.predict(Vectors.dense(row)) for row in X] == wanted
    model.save(path := str(tmp_path / "model"))
    assert LinearSVCModel.load(path).getThreshold() == threshold
    assert flintml.load_local(path).predict(X).tolist() == wanted


@pytest.mark.classic
@pytest.mark.parametrize("threshold", [-np.inf, np.inf])
def test_an_infinite_threshold_passes_to_mllib_and_back(model, tmp_path, threshold):
    model = model.copy().setThreshold(threshold)
    model.save(ours := str(tmp_path / "ours"))
    assert LinearSVCModel._stock_class.load(ours).getThreshold() == np.nan_to_num(threshold)
    model.cpu().save(stock := str(tmp_path / "stock"))
    assert LinearSVCModel.load(stock).getThreshold() == threshold
    assert (flintml.load_local(stock).predict(X) == (threshold < 0)).all()


def test_a_threshold_of_nan_is_refused(model, df):
    with pytest.raises(InvalidParamError, match="threshold must be a number"):
        LinearSVC(threshold=np.nan).fit(df)
    with pytest.raises(InvalidParamError, match="threshold must be a number"):
        model.copy().setThreshold(np.nan).transform(df)


@pytest.mark.parametrize("label", [-1, 2])
def test_a_label_other_than_0_and_1_is_refused(spark, label):
    with pytest.raises(InvalidDataError, match=f"holds {label}.*only the classes 0 and 1"):
        LinearSVC().fit(frame(spark, np.eye(3), [label, 0, 1]))


def test_metadata_must_declare_two_classes(df):
    metadata = {"ml_attr": {"type": "nominal", "vals": ["a", "b", "c"]}}
    with pytest.raises(InvalidDataError, match="'label' declares 3"):
        LinearSVC().fit(df.withMetadata("label", metadata))


@pytest.mark.parametrize("label", [0.0, 1.0])
def test_a_single_class_is_always_predicted(spark, label):
    model = LinearSVC(num_workers=1).fit(frame(spark, X, np.full(len(X), label)))
    assert model.numClasses == 2
    assert {model.predict(row) for row in X} == {label}


@pytest.mark.classic
def test_one_vs_rest_fits_more_classes_and_loads_in_stock_spark(spark, tmp_path):
    y = np.arange(30) % 3
    df = frame(spark, np.eye(3)[y], y)
    model = OneVsRest(classifier=LinearSVC(regParam=0.01, num_workers=1)).fit(df)
    assert [row.prediction for row in model.transform(df).collect()] == y.tolist()
    model.save(path := str(tmp_path / "model"))
    loaded = OneVsRestModel.load(path)
    assert type(loaded.getClassifier()) is LinearSVC._stock_class
    assert loaded.getClassifier().getRegParam() == 0.01
    assert {type(each) for each in loaded.models} == {LinearSVCModel._stock_class}
    assert [row.prediction for row in loaded.transform(df).collect()] == y.tolist()
