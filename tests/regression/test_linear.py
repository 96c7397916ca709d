"""Linear regression's params, and its model's members."""

import pytest

from flintml.regression import LinearRegression, LinearRegressionModel


def test_epsilon_without_huber_warns(real_data):
    with pytest.warns(UserWarning, match="epsilon has no effect"):
        LinearRegression(epsilon=2).fit(real_data("iris"))


def test_hubers_scale_survives_copies_and_files(real_data, tmp_path):
    model = LinearRegression(loss="huber", epsilon=2).fit(real_data("diabetes"))
    assert 30 < model.scale < 60
    model.write().overwrite().save(str(tmp_path))
    readers = LinearRegressionModel, LinearRegressionModel._stock_class
    for copy in (model.copy(), model.cpu(), *(kind.load(str(tmp_path)) for kind in readers)):
        assert (copy.scale, copy.getLoss(), copy.getEpsilon()) == (model.scale, "huber", 2)
