"""A point of the grid whose metric is NaN never wins."""

import math

import numpy as np
import pytest
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.sql import functions

from flintml.errors import InvalidDataError
from flintml.regression import LinearRegression
from flintml.solvers.tuning.plan import best_candidate
from flintml.tuning import CrossValidator, TrainValidationSplit
from tests.tuning.grids import grid_of, tuner


class NanWhereConstant(RegressionEvaluator):
    """Like a correlation, it has no value for a model that predicts one number."""

    def _evaluate(self, dataset):
        varies = dataset.select("prediction").distinct().count() > 1
        return super()._evaluate(dataset) if varies else math.nan


@pytest.mark.parametrize(
    ("means", "larger_is_better", "best"),
    [
        ([0.9986, np.nan], True, 0),
        ([np.nan, 2, 1, 1], False, 2),
        ([np.nan, np.inf], False, 1),
        ([np.nan, -np.inf], True, 1),
    ],
)
def test_the_best_point_has_a_number(means, larger_is_better, best):
    assert best_candidate(np.array([means]), larger_is_better) == best


@pytest.mark.in_ci("CrossValidator")
@pytest.mark.parametrize("kind", [CrossValidator, TrainValidationSplit])
def test_in_pysparks_own_loop(table, kind):
    lasso = LinearRegression(labelCol="target", elasticNetParam=1, num_workers=1)
    evaluator = NanWhereConstant(labelCol="target", metricName="r2")
    folds = {"numFolds": 2} if kind is CrossValidator else {}
    with pytest.warns(UserWarning, match=r"NaN at these points.*\[0\]"):
        model = tuner(kind, lasso, grid_of(lasso, regParam=[1e9, 0.1]), evaluator, **folds).fit(
            table
        )
    assert (model.tuning_report.route, model.bestModel.getRegParam()) == ("ordinary", 0.1)


def test_in_a_shared_search(table):
    """On labels that are all 1, r2 is 0 / 0 for an exact model and -∞ for any other."""
    linear, ones = LinearRegression(), table.withColumn("label", functions.lit(1.0))
    evaluator = RegressionEvaluator(metricName="r2")
    search = tuner(CrossValidator, linear, grid_of(linear, fitIntercept=[True, False]), evaluator)
    with pytest.warns(UserWarning, match=r"NaN at these points.*\[0\]"):
        model = search.fit(ones)
    assert (model.tuning_report.route, model.bestModel.getFitIntercept()) == ("shared", False)
    with pytest.raises(InvalidDataError, match="NaN at every point"):
        search.setEstimatorParamMaps([{}]).fit(ones)
