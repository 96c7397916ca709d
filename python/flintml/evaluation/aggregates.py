"""The metrics that one SQL aggregate gives."""

import numpy as np
from pyspark.sql import functions

from flintml.errors import InvalidDataError, InvalidParamError
from flintml.evaluation.rows import ScoredRows
from flintml.solvers.tuning.metrics import ClassWeights, ErrorSums, Multiclass, Regression


def regression_error(rows: ScoredRows, metric: Regression) -> float:
    # Rows of weight 0 count for nothing, even if they are NaN. Aggregates skip a null.
    w, error = "nullif(weight, 0d)", "(output - label)"
    terms = [w, f"{w} * {w}", f"{w} * abs{error}", f"{w} * {error} * {error}"]
    wanted = [f"sum({term})" for term in terms]
    spread_of = {"r2": "label", "var": "output"}.get(metric.name)
    if x := spread_of:
        # SQL has no weighted variance, and sums of squares would lose it beside a large mean.
        wanted += [f"sum({w} * label)", f"sum({w} * {error})", f"count({w})"]
        wanted += [f"covar_pop({w} * {x}, {x})", f"covar_pop({w}, {x})"]
    values = _aggregate(rows, wanted)
    if not values[0] > 0:
        raise InvalidDataError("The DataFrame has no rows, or all have the weight 0.")
    sums = ErrorSums(*values[:4])
    if not spread_of:
        return metric.of_errors(sums)
    label_sum, error_sum, count, with_products, with_weights = values[4:]
    label_mean = label_sum / sums.weight
    offset = error_sum / sums.weight if spread_of == "output" else 0.0
    with np.errstate(all="ignore"):
        scatter = count * (with_products - (label_mean + offset) * with_weights)
        variance = scatter / sums.weight
        if metric.name == "var":
            return float(variance + offset**2)
        error_mean = sums.squared / sums.weight
        return metric.r2(error_mean, label_mean, variance, sums.weight, sums.weight_squares)


def log_loss(rows: ScoredRows, eps: float) -> float:
    clipped = f"if(output > 1 - {eps}d, log1p(-{eps}d), ln(greatest(output, {eps}d)))"
    wanted = [f"sum(weight * if(isnan(output), output, {clipped}))", "sum(weight)"]
    logs, weight = _aggregate(rows, wanted)
    with np.errstate(all="ignore"):
        return float(-logs / weight)


def confusion_metric(rows: ScoredRows, metric: Multiclass) -> float:
    sums = map(functions.expr, ["sum(weight) AS weight", "min(fault) AS fault"])
    cells = rows.frame.groupBy("label", "output").agg(*sums).collect()
    for cell in cells:
        rows.check(cell.fault)
    labels, outputs, weights = np.array([cell[:3] for cell in cells], float).reshape(-1, 3).T
    right = weights * (labels == outputs)
    classes, places = np.unique(np.concatenate([labels, outputs]), return_inverse=True)
    truths, guesses = places.reshape(2, -1)
    parts = (truths, None), (truths, weights), (truths, right), (guesses, weights - right)
    counts = ClassWeights(classes, *(np.bincount(at, by, len(classes)) for at, by in parts))
    if metric.name.endswith("ByLabel") and metric.label not in labels:
        raise InvalidParamError(
            f"metricLabel is {metric.label:g}, but no row has that label. Name another."
        )
    return metric.of_classes(counts)


def _aggregate(rows: ScoredRows, expressions: list[str]) -> np.ndarray:
    """The value of each aggregate, or NaN if it has no rows."""
    ((fault, *values),) = rows.frame.selectExpr("min(fault)", *expressions).collect()
    rows.check(fault)
    return np.array(values, float)
