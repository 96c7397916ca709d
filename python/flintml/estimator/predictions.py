"""MLlib's methods that score one row. They call the predictor that scores all rows."""

from typing import Any

from pyspark.ml.linalg import DenseVector, Vector

from flintml.estimator.model import MLlibModel, P


class PredictingModel(MLlibModel[P]):
    """Base class of the models that have a prediction column."""

    def predict(self, value: Vector) -> float:
        """The prediction for one row of features: a number, a class or a cluster's index."""
        return self._predict_row(value)["predictionCol"].item()

    def _predict_row(self, value: Vector) -> dict[str, Any]:
        return self._configured().predict_row(self._row(value))


class ClassifierModel(PredictingModel[P]):
    """Base class of classifiers' models. Their predictors have ``num_classes``."""

    @property
    def numClasses(self) -> int:
        """The number of classes, whose labels count from 0."""
        predictor: Any = self._predictor
        return predictor.num_classes

    def predictRaw(self, value: Vector) -> Vector:
        """The raw score of each class, for one row of features."""
        return DenseVector(self._predict_row(value)["rawPredictionCol"])


class ProbabilisticClassifierModel(ClassifierModel[P]):
    """Base class of the classifiers' models that have a probability column."""

    def predictProbability(self, value: Vector) -> Vector:
        """The probability of each class, for one row of features."""
        return DenseVector(self._predict_row(value)["probabilityCol"])
