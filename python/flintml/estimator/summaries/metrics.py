"""A classifier's metrics from DataFrame queries, for where MLlib's cannot be reached."""

from functools import cached_property

import numpy as np
from pyspark.sql import DataFrame, functions
from scipy.integrate import trapezoid

_BINS = 1000  # As in MLlib, a curve of over twice as many points is thinned to about this many.
_PLACE = "(monotonically_increasing_id() & 8589934591)"  # of a row, within its partition


class ClassifierMetrics:
    """MLlib's metrics, under its names, of rows with a label, weight, prediction and score."""

    def __init__(self, rows: DataFrame) -> None:
        self._rows = rows

    def labels(self) -> list[float]:
        return self._counts[0].tolist()

    def recallByLabel(self) -> list[float]:
        _, right, true, _ = self._counts
        return _ratio(right, true).tolist()

    def precisionByLabel(self) -> list[float]:
        _, right, _, predicted = self._counts
        return _ratio(right, predicted, 0).tolist()

    def falsePositiveRateByLabel(self) -> list[float]:
        _, right, true, predicted = self._counts
        return _ratio(predicted - right, true.sum() - true).tolist()

    def fMeasureByLabel(self, beta: float = 1.0) -> list[float]:
        precision, recall = np.array([self.precisionByLabel(), self.recallByLabel()])
        return _f_measure(precision, recall, beta).tolist()

    def accuracy(self) -> float:
        _, right, true, _ = self._counts
        return float(_ratio(right.sum(), true.sum()))

    def weightedRecall(self) -> float:
        return self._weighted(self.recallByLabel())

    def weightedPrecision(self) -> float:
        return self._weighted(self.precisionByLabel())

    def weightedFalsePositiveRate(self) -> float:
        return self._weighted(self.falsePositiveRateByLabel())

    def weightedFMeasure(self, beta: float = 1.0) -> float:
        return self._weighted(self.fMeasureByLabel(beta))

    truePositiveRateByLabel, weightedTruePositiveRate = recallByLabel, weightedRecall

    def areaUnderROC(self) -> float:
        false, true = self._roc()
        return float(trapezoid(true, false))

    def roc(self) -> DataFrame:
        false, true = self._roc()
        return self._frame(FPR=false, TPR=true)

    def pr(self) -> DataFrame:
        _, precision, recall, _ = self._curve
        return self._frame(recall=np.r_[0, recall], precision=np.r_[precision[:1], precision])

    def fMeasureByThreshold(self) -> DataFrame:
        thresholds, precision, recall, _ = self._curve
        return self._frame(threshold=thresholds, **{"F-Measure": _f_measure(precision, recall, 1)})

    def precisionByThreshold(self) -> DataFrame:
        return self._frame(threshold=self._curve[0], precision=self._curve[1])

    def recallByThreshold(self) -> DataFrame:
        return self._frame(threshold=self._curve[0], recall=self._curve[2])

    @cached_property
    def _counts(self) -> tuple[np.ndarray, ...]:
        """The labels, and for each the weight that is rightly it, truly it, and predicted as it."""
        cells = self._rows.groupBy("label", "prediction").sum("weight").collect()
        label, prediction, weight = np.array(cells, float).reshape(-1, 3).T
        labels = np.unique(label)
        true, predicted = label == labels[:, None], prediction == labels[:, None]
        return labels, (true & predicted) @ weight, true @ weight, predicted @ weight

    @cached_property
    def _curve(self) -> tuple[np.ndarray, ...]:
        """Falling thresholds, and at each the precision, recall and false positive rate."""
        second = functions.unwrap_udt("score")["values"][1]  # Our probabilities are dense.
        points = (
            self._rows.select(second.alias("score"), "label", "weight")
            .groupBy("score")
            .agg(
                functions.expr("sum(if(label > 0.5, weight, 0)) as positive"),
                functions.expr("sum(if(label > 0.5, 0, weight)) as negative"),
            )
        )
        if (step := points.count() // _BINS) >= 2:
            runs = points.orderBy(functions.desc("score")).selectExpr(
                "*", "spark_partition_id() as part", f"{_PLACE} div {step} as run"
            )
            sums = map(functions.expr, ["min(score)", "sum(positive)", "sum(negative)"])
            points = runs.groupBy("part", "run").agg(*sums).drop("part", "run")
        found = np.array(points.collect(), float).reshape(-1, 3)
        thresholds, *weights = found[found[:, 0].argsort()[::-1]].T
        positive, negative = np.cumsum(weights, axis=1)
        recall, false = (_ratio(sums, sums[-1:], 0) for sums in (positive, negative))
        return thresholds, _ratio(positive, positive + negative, 1), recall, false

    def _roc(self) -> tuple[np.ndarray, np.ndarray]:
        _, _, recall, false = self._curve
        return np.r_[0, false, 1], np.r_[0, recall, 1]

    def _weighted(self, by_label: list[float]) -> float:
        true = self._counts[2]
        return float(_ratio(true @ by_label, true.sum()))

    def _frame(self, **columns: np.ndarray) -> DataFrame:
        schema = ", ".join(f"`{name}` double not null" for name in columns)
        rows = list(zip(*(column.tolist() for column in columns.values()), strict=False))
        return self._rows.sparkSession.createDataFrame(rows, schema)


def _ratio(numerator: np.ndarray, denominator: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(denominator == 0, otherwise, numerator / denominator)


def _f_measure(precision: np.ndarray, recall: np.ndarray, beta: float) -> np.ndarray:
    return _ratio((1 + beta**2) * precision * recall, beta**2 * precision + recall, 0)
