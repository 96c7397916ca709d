"""What all models share. A model holds plain arrays, and has no Java object behind it."""

import dataclasses
import functools
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from pyspark.ml import Model
from pyspark.ml.linalg import Vector
from pyspark.ml.util import JavaMLWritable
from pyspark.ml.wrapper import JavaModel, JavaWrapper
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import StructType

from flintml.errors import InvalidDataError, NoSummaryError
from flintml.estimator import validation
from flintml.estimator.compat.mlflow import allow_autologging
from flintml.estimator.formats import finite
from flintml.estimator.outputs import Outputs, element, with_outputs
from flintml.estimator.params import add_accessors, param_names
from flintml.estimator.persistence import PersistenceMixin
from flintml.solvers.base import Convergence
from flintml.spark.backend import backend_for, backend_of
from flintml.spark.classic.stock_models import score_in_jvm, with_vectors
from flintml.spark.conf import DEVICES
from flintml.spark.report import FitReport
from flintml.spark.runtime.retry import require_batch
from flintml.spark.stock_errors import as_illegal_arguments
from flintml.spark.transform.dispatch import wants_gpus
from flintml.spark.transform.scorers import OnGpu, Scorer
from flintml.spark.transform.udf import score_in_python


class BaseModel(PersistenceMixin, Model):
    _settable: ClassVar[tuple[str, ...]] = ("device",)  # besides the columns that it reads or makes

    fit_report: FitReport | None = None  # None for a model that MLlib fitted

    def __init__(self) -> None:
        super().__init__()
        allow_autologging()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        columns = [name for name in param_names(cls) if name.endswith(("Col", "Cols"))]
        add_accessors(cls, settable={*columns, *cls._settable} - {"labelCol", "weightCol"})

    @as_illegal_arguments()
    def transform(self, dataset: DataFrame, params: Any = None) -> DataFrame:
        allow_autologging()  # This model may be older than the call of autolog().
        return super().transform(dataset, params)

    def _extras(self) -> dict[str, Any]:
        return {"fitReport": self.fit_report and dataclasses.asdict(self.fit_report)}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        saved, known = extras["fitReport"], FitReport.__dataclass_fields__
        # Another release may report more.
        self.fit_report = saved and FitReport(**{k: v for k, v in saved.items() if k in known})


class MLlibModel(BaseModel):
    """One that MLlib has too."""

    _stock_reads_arrays: ClassVar[bool] = False

    _fitted_on_vectors = True
    _training_summary: Any = None

    @property
    @abstractmethod
    def numFeatures(self) -> int: ...

    @property
    def n_cols(self) -> int:
        """``numFeatures``, under spark-rapids-ml's name."""
        return self.numFeatures

    @property
    def dtype(self) -> str:
        """The precision of the model's numbers, as in spark-rapids-ml."""
        return "float64"

    @property
    def hasSummary(self) -> bool:
        return self._training_summary is not None

    @property
    def summary(self) -> Any:
        """How the model does on its training data, which is read again when a member needs it."""
        if self._training_summary is None:
            raise NoSummaryError(
                f"No training summary available for this {type(self).__name__}. Linear, logistic, "
                "forest classification and KMeans models have one, until they are saved or "
                "pickled. Use fit_report, or evaluate(df) where there is one."
            )
        return self._training_summary

    @property
    def _java_obj(self) -> Any:
        """Scripts often read a best model's params through it."""
        raise AttributeError(
            f"flintml's {type(self).__name__} has no _java_obj. Call the model's own method, as in "
            "model.getOrDefault('regParam'), or use model.cpu()._java_obj."
        )

    def cpu(self) -> JavaModel:
        """The same model as a stock pyspark.ml one, which reads a Vector column."""
        remedy = f"Save this model, and load it as a pyspark.ml {self._stock_class.__name__}."
        backend_of(SparkSession.active()).require_jvm("Making a stock model", remedy)
        return self._stock(self._jvm_arguments())

    def _stock(self, arguments: list[Any]) -> JavaModel:
        java_model = JavaWrapper._new_java_obj(self._jvm_name(), self.uid, *arguments)
        stock = self._copyValues(self._stock_class(java_model))
        stock._paramMap = {param: finite(value) for param, value in stock._paramMap.items()}
        return stock

    @abstractmethod
    def _jvm_arguments(self) -> list[Any]:
        """What the JVM class's constructor takes after the uid."""

    @abstractmethod
    def _scorer(self) -> Scorer:
        """The part of ``transform`` that a GPU can do."""

    def _whole_scorer(self) -> Scorer:
        """All of ``transform``, for ``_outputs`` to read."""
        return self._scorer()

    def _outputs(self, scores: Column) -> Outputs:
        return {"predictionCol": (element(scores, 0), {})}

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if backend_for(dataset).has_jvm:
            return self._transform_by_jvm(dataset)
        return self._transform_in_python(dataset)

    def _transform_in_python(self, dataset: DataFrame) -> DataFrame:
        self._check_outputs(dataset.columns)
        on_gpu = self._wants_gpus(dataset, self._scorer())
        scores = score_in_python(dataset, self._features(), self._whole_scorer(), on_gpu)
        return with_outputs(dataset, self, scores, self._outputs)

    def _transform_by_jvm(self, dataset: DataFrame) -> DataFrame:
        features, scorer = self._features(), self._scorer()
        # Planned on either route, for MLlib's checks and its columns' metadata.
        in_jvm = score_in_jvm(dataset, self.cpu(), self._features_param, features)
        if not (on_gpu := self._wants_gpus(dataset, scorer)):
            return in_jvm
        scores = score_in_python(dataset, features, scorer, on_gpu)
        return self._with_scores(dataset, scores, in_jvm.schema)

    def _wants_gpus(self, dataset: DataFrame, scorer: Scorer) -> OnGpu:
        validation.enforce(self, {"device": validation.one_of(*DEVICES)})
        return wants_gpus(dataset.sparkSession, self._get("device"), scorer)

    def _summarize(self, dataset: DataFrame, convergence: Convergence | None, /) -> Any:
        """A summary that has read nothing yet: a training summary, if there is a convergence."""
        return None

    def _evaluate(self, dataset: DataFrame) -> Any:
        require_batch(dataset)
        summary = self._summarize(dataset, None)
        summary._plan()  # So that a wrong column is an error now, as in MLlib.
        return summary

    def _ask_stock(self, method: str, dataset: DataFrame, *arguments: Any) -> Any:
        """Call a method of the stock model that reads a DataFrame."""
        stock = self.cpu()
        prepared, _ = with_vectors(dataset, stock, self._features_param, self._features())
        stock._transfer_params_to_java()
        return getattr(stock, method)(prepared, *arguments)

    def _with_scores(self, dataset: DataFrame, scores: Column, schema: StructType) -> DataFrame:
        """Make the scorer's results into the output columns of ``schema``."""
        name = self.getOrDefault("outputCol" if self.hasParam("outputCol") else "predictionCol")
        return dataset.withColumn(name, scores.alias(name, metadata=schema[name].metadata))

    def _row(self, value: Vector | Any) -> np.ndarray:
        row = value.toArray() if isinstance(value, Vector) else np.asarray(value, float)
        if row.shape != (self.numFeatures,):
            raise InvalidDataError(
                f"The model takes {self.numFeatures} features, but got the shape {row.shape}."
            )
        return row

    def _saves_as_stock(self) -> bool:
        if any(param.name == self._features_param + "s" for param in self._paramMap):
            return False
        return self._fitted_on_vectors or self._stock_reads_arrays

    def _extras(self) -> dict[str, Any]:
        return {"fittedOnVectors": self._fitted_on_vectors, **super()._extras()}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        super()._restore_extras(extras)
        self._fitted_on_vectors = extras["fittedOnVectors"]

    # A stock PipelineModel saves in the form that Scala reads only if every stage passes
    # isinstance(stage, JavaMLWritable), and then it calls _to_java. For us that depends on the
    # model's input and not on its class, and isinstance asks __class__.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        ready = "_paramMap" in self.__dict__  # Python asks during construction too.
        return _java_writable(type(self)) if ready and self._saves_as_stock() else type(self)

    def _to_java(self) -> Any:
        stock = self.cpu()
        java_model = stock._to_java()
        stock._java_obj = None  # Or collecting the wrapper would detach what we return.
        return java_model

    def __reduce__(self) -> tuple:
        # The summary holds a DataFrame, which cannot leave the driver.
        return _blank, (type(self),), self.__dict__ | {"_training_summary": None}

    def __copy__(self) -> object:
        that = _blank(type(self))
        that.__dict__.update(self.__dict__)
        return that


def _blank(cls: type) -> object:
    return object.__new__(cls)


@functools.cache
def _java_writable(cls: type) -> type:
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls)(cls.__name__, (cls, JavaMLWritable), names)
