"""The private names of pyspark and MLflow that flintml depends on."""

import inspect

import pytest
from pyspark.ml import PipelineModel, classification, tuning
from pyspark.ml.pipeline import PipelineSharedReadWrite
from pyspark.ml.util import JavaMLWriter
from pyspark.ml.wrapper import JavaParams, JavaWrapper


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (JavaWrapper, "_new_java_obj"),
        (JavaWrapper, "_create_from_java_class"),
        (JavaParams, "_transfer_params_to_java"),
        (JavaParams, "_to_java"),
        (JavaParams, "_from_java"),
        (PipelineSharedReadWrite, "getStagePath"),
        (tuning.CrossValidator, "_kFold"),
        (classification, "_TrainingSummary"),
        (classification._LogisticRegressionParams, "_checkThresholdConsistency"),
    ],
)
def test_pyspark_has(owner, name):
    assert hasattr(owner, name)


@pytest.mark.parametrize(
    ("function", "call"),
    [
        (PipelineModel.write, "isinstance(stage, JavaMLWritable)"),
        (PipelineModel._to_java, "._to_java()"),
        (JavaMLWriter.__init__, "._to_java()"),
        (classification._ClassificationSummary.accuracy.fget, '_call_java("accuracy")'),
    ],
    ids=["write", "_to_java", "JavaMLWriter", "summary"],
)
def test_pyspark_calls(function, call):
    source = inspect.getsource(function)
    if "checkStagesForJava" in source:
        source = inspect.getsource(PipelineSharedReadWrite.checkStagesForJava)
    assert call in source


def test_a_pipeline_models_to_java_has_no_decorator():
    """The stack is searched for its very code."""
    assert PipelineModel._to_java.__code__.co_name == "_to_java"


@pytest.mark.parametrize(
    "name",
    [
        "_log_model_allowlist",
        "_should_log_model",
        "_SparkTrainingSession",
        "_autologging_metadata",
        "uid_to_indexed_name_map",
    ],
)
def test_mlflows_autologging_has(name):
    assert name in inspect.getsource(pytest.importorskip("mlflow.pyspark.ml"))


def test_mlflow_keeps_a_stack_of_the_fits_under_way():
    assert pytest.importorskip("mlflow.pyspark.ml")._SparkTrainingSession._session_stack == []
