"""Linear regression's summaries."""

from functools import cached_property
from typing import Any

import numpy as np
from pyspark.ml import regression as stock
from pyspark.sql import DataFrame, Row
from scipy.special import stdtr

from flintml.compute.gain import if_small_or_narrow
from flintml.errors import InvalidDataError, NoSummaryError
from flintml.estimator.summaries.base import LabeledSummary, Summary, TrainingSummary
from flintml.solvers.base import Convergence
from flintml.solvers.linear.least_squares import MAX_NORMAL_WIDTH
from flintml.solvers.linear.standard_errors import Ridge, load_moments, unit_variances
from flintml.spark.backend import backend_for
from flintml.spark.data.columns import select_inputs
from flintml.spark.runtime.job import Job
from flintml.spark.runtime.retry import run_job

_RESIDUAL = "(label - prediction)"


def _no_errors(case: str) -> NoSummaryError:
    return NoSummaryError(f"There are no standard errors, t values or p values {case}")


class LinearRegressionSummary(LabeledSummary, stock.LinearRegressionSummary):  # type: ignore[misc]
    """A linear regression model's errors on a DataFrame."""

    @property
    def residuals(self) -> DataFrame:
        return self._plan().selectExpr(f"{_RESIDUAL} as residuals")

    @property
    def numInstances(self) -> int:
        return self._means.rows

    @property
    def degreesOfFreedom(self) -> int:
        return self.numInstances - self._model.numFeatures - self._has_intercept

    @property
    def meanAbsoluteError(self) -> float:
        return self._means.absolute

    @property
    def meanSquaredError(self) -> float:
        return self._means.squared

    @property
    def rootMeanSquaredError(self) -> float:
        return self._means.squared**0.5

    @property
    def explainedVariance(self) -> float:
        return self._spreads.prediction

    @property
    def r2(self) -> float:
        total = self._spreads.label + (0 if self._has_intercept else self._means.label**2)
        return 1 - _ratio(self.meanSquaredError, total)

    @property
    def r2adj(self) -> float:
        rows = self.numInstances - self._has_intercept
        return 1 - _ratio((1 - self.r2) * rows, self.degreesOfFreedom)

    @property
    def devianceResiduals(self) -> list[float]:
        return [self._means.lowest, self._means.highest]

    @property
    def coefficientStandardErrors(self) -> list[float]:
        """The standard error of each coefficient, and last of the intercept."""
        variances, squares = self._unit_variances, self._means.squared * self._means.weight
        with np.errstate(invalid="ignore"):
            return np.sqrt(variances * _ratio(squares, self.degreesOfFreedom)).tolist()

    @property
    def tValues(self) -> list[float]:
        model: Any = self._model
        errors = self.coefficientStandardErrors
        estimates = [*model.coefficients.toArray(), model.intercept][: len(errors)]
        return list(map(_ratio, estimates, errors))

    @property
    def pValues(self) -> list[float]:
        return (2 * stdtr(self.degreesOfFreedom, -np.abs(self.tValues))).tolist()

    @property
    def _has_intercept(self) -> bool:
        return self._model._get("fitIntercept")

    @property
    def _unit_variances(self) -> np.ndarray:
        raise _no_errors("for evaluate(df). Read them from the model's summary.")

    @cached_property
    def _means(self) -> Row:
        means = self._aggregate(
            f"{_mean('label')} as label",
            f"{_mean(f'abs{_RESIDUAL}')} as absolute",
            f"{_mean(f'pow({_RESIDUAL}, 2)')} as squared",
            f"min(sqrt(weight) * {_RESIDUAL}) as lowest",
            f"max(sqrt(weight) * {_RESIDUAL}) as highest",
            "sum(weight) as weight",
            "count_if(weight > 0) as rows",
            "count_if(label is null or weight is null or weight < 0) as bad",
        )
        if means.bad:
            raise InvalidDataError(
                f"{means.bad:,} row(s) have a null in {self.labelCol!r}, or a null or negative "
                "weight. Filter them out."
            )
        if not means.rows:
            raise InvalidDataError("There are no rows of positive weight to summarize.")
        return means

    @cached_property
    def _spreads(self) -> Row:
        """Mean squares about the label's mean. A second pass loses nothing to a large mean."""
        center = f"double('{self._means.label!r}')"
        names = "label", "prediction"
        return self._aggregate(*(f"{_mean(f'pow({n} - {center}, 2)')} as {n}" for n in names))

    def _aggregate(self, *expressions: str) -> Row:
        return self._plan().selectExpr(*expressions).collect()[0]


class LinearRegressionTrainingSummary(  # type: ignore[misc]
    TrainingSummary, LinearRegressionSummary, stock.LinearRegressionTrainingSummary
):
    """A linear regression model's errors on its training data, with tests of its coefficients."""

    @cached_property
    def _unit_variances(self) -> np.ndarray:
        """The coefficients' variances for errors of variance 1.

        They take a matrix's inverse, so a job of their own finds them, and not the fit.
        """
        model, dataset = self._model, self._dataset
        penalty = model._get("regParam")
        if model._get("loss") != "squaredError" or penalty * model._get("elasticNetParam"):
            raise _no_errors('with an L1 penalty or Huber loss. Use loss="squaredError" and no L1.')
        if model._get("solver") == "l-bfgs" or model.numFeatures > MAX_NORMAL_WIDTH:
            raise _no_errors(
                f'unless solver is "auto" or "normal", on up to {MAX_NORMAL_WIDTH} features.'
            )
        backend_for(dataset)
        conf = model._conf(dataset.sparkSession)
        columns = model._features(), self.labelCol, self._weight_name()
        inputs = select_inputs(dataset, *columns, float32=conf.float32_inputs)
        ridge = Ridge(penalty, self._has_intercept, model._get("standardization"))
        job = Job(
            name="Job",
            settings=ridge,
            solve=unit_variances,
            load=load_moments,
            prefers_cpu=if_small_or_narrow,
        )
        variances, _ = run_job(dataset, inputs, job, conf)
        if variances is None:
            raise _no_errors("for collinear features. Drop the redundant ones, or set regParam.")
        return variances


def linear_summary(model: Any, dataset: DataFrame, end: Convergence | None) -> Summary:
    kind = LinearRegressionSummary if end is None else LinearRegressionTrainingSummary
    return kind(model, dataset, end)


def _mean(expression: str) -> str:
    return f"try_divide(sum(weight * {expression}), sum(weight))"


def _ratio(numerator: float, denominator: float) -> float:
    """Infinite or NaN where Python would raise, as in Scala."""
    with np.errstate(all="ignore"):
        return float(np.divide(numerator, denominator))
