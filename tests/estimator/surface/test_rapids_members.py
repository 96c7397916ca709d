"""The attributes that spark-rapids-ml's models add to MLlib's."""

import numpy as np
import pytest

from flintml.errors import NoSummaryError
from flintml.feature import PCAModel
from tests.support.frames import sample


def test_kmeans_centers_are_lists_that_can_be_sorted(both):
    model = both("KMeans")[0]
    assert sorted(model.cluster_centers_) == sorted(c.tolist() for c in model.clusterCenters())
    assert (model.n_cols, model.dtype) == (4, "float64")


def test_linear_models_give_their_numbers_as_lists(both):
    linear, logistic = both("LinearRegression")[0], both("LogisticRegression")[0]
    assert linear.coef_ == linear.coefficients.toArray().tolist()
    assert linear.intercept_ == linear.intercept
    assert logistic.coef_ == [logistic.coefficients.toArray().tolist()]
    assert (logistic.intercept_, logistic.classes_) == ([logistic.intercept], [0, 1])
    assert logistic.num_iters == logistic.summary.totalIterations


def test_pca_keeps_its_mean_and_singular_values_in_its_files(both, tmp_path):
    (model, stock), x = both("PCA"), sample()[0]
    model.save(str(tmp_path / "ours"))
    for own in (model, PCAModel.load(str(tmp_path / "ours"))):
        assert own.mean == own.mean_ == pytest.approx(x.mean(axis=0))
        assert own.singular_values_ == pytest.approx(np.linalg.svd(x - x.mean(axis=0))[1][:2])
        assert own.components_ == model.pc.toArray().T.tolist()
        assert own.explained_variance_ratio_ == pytest.approx(stock.explainedVariance.toArray())
    stock.save(str(tmp_path / "stock"))
    with pytest.raises(NoSummaryError, match="Summarizer"):
        _ = PCAModel.load(str(tmp_path / "stock")).mean
