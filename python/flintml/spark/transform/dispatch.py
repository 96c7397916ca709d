"""Chooses between the JVM and the GPUs for a model's ``transform``."""

from pyspark.sql import SparkSession
from pyspark.sql.pandas import utils

from flintml.errors import FlintError, warn
from flintml.predictors.base import MLlibPredictor
from flintml.spark.backend import backend_of
from flintml.spark.conf import PREFIX, parse_conf, read_setting
from flintml.spark.resources.devices import choose_device
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.transform.task import OnGpu, Packing
from flintml.spark.transform.udf import has_arrow_udfs

# Rough nanoseconds of an executor's core, to send to Python or back.
_CROSSING_ROW = 1000
_CROSSING_FEATURE = 40
_CROSSING_OUTPUT = 50
_MARGIN = 2  # The crossing also starts workers, and holds a share of a GPU.

_SETTING = PREFIX + "device"
_TASK_GPUS = "spark.task.resource.gpu.amount"


def wants_gpus(spark: SparkSession, requested: str | None, gains: bool) -> OnGpu:
    """Decide whether a transform runs on GPUs.

    ``requested`` is the model's device, if it has one. "auto" takes them only if it ``gains``.
    """
    # No other setting matters here, so no other can fail or slow a transform.
    requested = requested or _default_device(spark)
    if requested == "cpu" or (requested == "auto" and not gains):
        return False
    try:
        choice = choose_device(spark, requested)
        if choice.placement is not None:
            _require_own_gpu(spark, choice.placement)
            require_udfs()
    except FlintError as error:
        if requested == "auto":
            return False
        raise FlintError(f'{error}\nTo score on CPUs, call model.setDevice("cpu").') from None
    if choice.broken:
        warn(f"This transform runs on CPUs. {choice.reason}")
    return choice.name == "cuda" and (requested == "cuda" or "auto")


def _default_device(spark: SparkSession) -> str:
    text = read_setting(spark, _SETTING, "auto")
    return parse_conf({} if text is None else {_SETTING: text}).device


def _require_own_gpu(spark: SparkSession, placement: GpuPlacement) -> None:
    """Raise unless each scoring task can tell which GPU is its own.

    A fit's stage can ask for GPUs of its own, but scoring is a step in the user's stage.
    """
    if not (placement.owns_visible or float(backend_of(spark).setting(_TASK_GPUS) or 0)):
        raise FlintError(
            "Spark assigns tasks no GPU, and executors see GPUs that are not theirs. To score on "
            f"GPUs, set {_TASK_GPUS}, to a fraction if tasks are to share one."
        )


def require_udfs() -> None:
    try:
        utils.require_minimum_pyarrow_version()
        if not has_arrow_udfs():
            utils.require_minimum_pandas_version()
    except ImportError as error:
        raise FlintError(
            f"This Spark cannot send rows to a GPU: {error} Install that on the driver and on "
            "the executors."
        ) from None


def rows_can_reach_python() -> bool:
    try:
        require_udfs()
    except FlintError:
        return False
    return True


def gains_from_gpu(predictor: MLlibPredictor) -> bool:
    """Whether a dense row costs the JVM much more to score than to send to Python."""
    sent = _CROSSING_FEATURE * predictor.num_features
    returned = _CROSSING_OUTPUT * Packing(predictor.outputs).size
    return predictor.jvm_cost() > _MARGIN * (_CROSSING_ROW + sent + returned)
