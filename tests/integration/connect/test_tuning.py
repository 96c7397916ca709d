import pytest
from pyspark.ml.evaluation import RegressionEvaluator

from flintml.errors import ModelFileError
from flintml.regression import LinearRegression
from flintml.spark.connect.folder import ConnectFolder
from flintml.tuning import TrainValidationSplit, TrainValidationSplitModel


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The last save")
@pytest.mark.parametrize("failing", [0, 1, None])
def test_an_overwrite_always_leaves_a_whole_model(df, tmp_path, monkeypatch, failing):
    estimator, path = LinearRegression(), str(tmp_path / "model")
    grid = [{estimator.regParam: 0.1}]
    search = TrainValidationSplit(
        estimator=estimator, estimatorParamMaps=grid, evaluator=RegressionEvaluator(), seed=1
    )
    model = search.fit(df)
    model.save(path)
    old, model.validationMetrics = model.validationMetrics, [7.0]
    write, calls = ConnectFolder._write_table, iter(range(9))

    def fail(*given):
        if next(calls) == failing:
            raise ModelFileError("the disk is full")
        write(*given)

    monkeypatch.setattr(ConnectFolder, "_write_table", fail)
    if failing is None:
        model.write().overwrite().save(path)
    else:
        with pytest.raises(ModelFileError, match="the disk is full") as caught:
            model.write().overwrite().save(path)
    (left,) = tmp_path.iterdir()
    assert left.name == "model" if failing != 1 else left.name in str(caught.value)
    loaded = TrainValidationSplitModel.load(path)
    assert loaded.validationMetrics == (old if failing == 0 else [7.0])
