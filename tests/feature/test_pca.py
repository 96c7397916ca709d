"""PCA's number of components, and very wide rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from flintml.errors import InvalidDataError, InvalidParamError
from flintml.feature import PCA, PCAModel
from tests.solvers.kmeans.documents import documents
from tests.support.frames import from_csr


def test_pca_needs_a_k_that_fits(real_data):
    with pytest.raises(InvalidParamError, match="set k"):
        PCA(inputCol="features").fit(real_data("iris"))
    with pytest.raises(InvalidDataError, match="k=5 is more than the 4 feature"):
        PCA(k=5, inputCol="features").fit(real_data("iris"))


def test_pca_on_70000_columns(spark, tmp_path):
    x = documents(200, 70_000)
    df = from_csr(spark, x)
    PCA(k=3, inputCol="features", outputCol="out", num_workers=2).fit(df).save(str(tmp_path / "m"))
    model = PCAModel.load(str(tmp_path / "m"))
    used = x[:, np.unique(x.indices)].toarray()
    squares = np.linalg.svd(used - used.mean(axis=0), compute_uv=False) ** 2
    assert_allclose(model.explainedVariance, squares[:3] / squares.sum(), rtol=1e-9)
    projected = [row.out for row in model.transform(df).collect()]
    assert_allclose(projected, x @ model.pc.toArray(), atol=1e-12)
