"""pyspark's own CrossValidator, on flintml's estimators."""

import numpy as np
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

from flintml.classification import LogisticRegression
from flintml.feature import PCA, StandardScaler


@pytest.mark.slow
@pytest.mark.parametrize("compared", [False, True])
def test_the_stock_cross_validator_scores_us_as_it_does_mllib(real_data, tmp_path, compared):
    def validate(pca, logistic):
        last = logistic(featuresCol="projected", tol=1e-9)
        stages = [
            StandardScaler(inputCol="features", outputCol="scaled"),
            pca(k=3, inputCol="scaled", outputCol="projected"),
            last,
        ]
        return CrossValidator(
            estimator=Pipeline(stages=stages),
            estimatorParamMaps=ParamGridBuilder().addGrid(last.regParam, [3.0, 0.03]).build(),
            evaluator=MulticlassClassificationEvaluator(metricName="logLoss"),
            numFolds=2,
            parallelism=2,
            seed=1,
        ).fit(real_data("wine"))

    ours = validate(PCA, LogisticRegression)
    if compared:
        stock = validate(PCA._stock_class, LogisticRegression._stock_class)
        np.testing.assert_allclose(ours.avgMetrics, stock.avgMetrics, rtol=1e-4)
    assert ours.bestModel.stages[-1].getRegParam() == 0.03

    ours.write().overwrite().save(str(tmp_path))
    loaded = CrossValidatorModel.load(str(tmp_path))
    assert type(loaded.getEstimator().getStages()[-1]) is LogisticRegression
    assert loaded.transform(real_data("wine")).first() == ours.transform(real_data("wine")).first()
