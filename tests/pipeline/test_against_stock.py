"""A fused fit gives the stages, the metadata and the outputs of pyspark's own pipeline."""

import pytest
from pyspark import ml

from flintml import Pipeline
from flintml.errors import InvalidDataError
from flintml.spark.stock_errors import spark_errors
from tests.pipeline.drawn import assert_same_rows, assert_same_stage, draw


@pytest.mark.in_ci("0", "1", "2", "3")
@pytest.mark.parametrize("seed", range(60))
def test_a_drawn_pipeline_is_the_stock_one(spark, seed):
    stages, training, other = draw(spark, seed)
    training, other = training.cache(), other.cache()
    try:
        stock = ml.Pipeline(stages=stages).fit(training)
    except spark_errors() as error:
        caught = next(kind for kind in type(error).__mro__ if kind.__module__.startswith("py"))
        with pytest.raises((caught, InvalidDataError)):
            Pipeline(stages=stages).fit(training)
        return
    ours = Pipeline(stages=stages).fit(training)

    report = ours.pipeline_report
    needed = [s for s in report.stages if s.reason != "The fit does not need it."]
    assert {stage.job for stage in needed} == {0}, str(report)
    for own, expected in zip(ours.stages, stock.stages, strict=True):
        assert_same_stage(own, expected)
    try:
        assert_same_rows(ours.transform(other), stock.transform(other))
    except spark_errors():  # A stage refuses an unseen category.
        with pytest.raises(spark_errors()):
            stock.transform(other).collect()
        assert_same_rows(ours.transform(training), stock.transform(training))
