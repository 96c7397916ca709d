"""The models that flintml fits, as stages."""

import numpy as np

from flintml.compute.block import Matrix
from flintml.compute.matrices import compact
from flintml.formats import models, trees
from flintml.predictors import models as predictors
from flintml.predictors.models import Outputs, Predictor
from flintml.predictors.trees import Ensemble, Link
from flintml.serving.stages.base import Saved, Stage, vectors_of
from flintml.serving.table import Rows

_CLASSIFIER = "rawPredictionCol", "probabilityCol", "predictionCol"
_REGRESSOR = ("predictionCol",)


class ModelStage(Stage):
    def __init__(self, saved: Saved, predictor: Predictor, makes: tuple[str, ...]) -> None:
        super().__init__(saved)
        self.predictor, self.makes = predictor, makes
        param = "inputCol" if "outputCol" in makes else "featuresCol"
        self.several = bool(saved.params.get(param + "s"))
        self.inputs = saved.get(param + "s", list) if self.several else [saved.get(param, str)]
        self._columns = {name: saved.get(name, str) for name in makes if name in saved.params}
        self.outputs = list(filter(None, self._columns.values()))
        self._lone_tree = saved.name.startswith("DecisionTree")
        self._where = f"Columns {self.inputs}" if self.several else f"Column {self.inputs[0]!r}"

    def scores(self, rows: Rows) -> Outputs:
        return self.predictor.outputs(self._features(rows), self._where)

    def apply(self, rows: Rows) -> None:
        x = self._features(rows)
        scores = self.predictor.outputs(x, self._where)
        if self._columns.get("leafCol") and isinstance(self.predictor, predictors.Trees):
            leaves = self.predictor.leaves(x)
            scores["leafCol"] = leaves[:, 0] if self._lone_tree else leaves
        for param, name in self._columns.items():
            rows.add(name, scores.get(param))

    def _features(self, rows: Rows) -> Matrix:
        if not self.several:
            return vectors_of(rows, self.inputs[0], self.predictor.num_features)
        x = np.empty((len(rows), len(self.inputs)))
        for place, name in enumerate(self.inputs):
            x[:, place] = values = rows.numbers(name)
            nulls = rows.nulls(name, np.isnan(values))  # Spark takes NaN, but no null.
            rows.refuse(nulls, name, "has no value", "Filter out or impute those rows")
        return x


def linear(saved: Saved) -> ModelStage:
    coefficients, intercept, _ = models.read_linear(saved.fetch, saved.metadata)
    return ModelStage(saved, predictors.Linear(coefficients, intercept), _REGRESSOR)


def logistic(saved: Saved) -> ModelStage:
    *arrays, classes, multinomial = models.read_logistic(saved.fetch, saved.metadata)
    if not 0 <= (threshold := saved.number("threshold")) <= 1:
        raise ValueError(f"threshold is {threshold}")
    limits = threshold, _thresholds(saved, classes if multinomial else 2)
    predictor = predictors.Logistic(arrays[0], arrays[1], multinomial, *limits)
    return ModelStage(saved, predictor, _CLASSIFIER)


def pca(saved: Saved) -> ModelStage:
    components, _ = models.read_pca(saved.fetch, saved.metadata)
    return ModelStage(saved, predictors.Projection(components), ("outputCol",))


def kmeans(saved: Saved) -> ModelStage:
    centers = compact(models.read_kmeans(saved.fetch, saved.metadata))
    if (measure := saved.params["distanceMeasure"]) not in ("euclidean", "cosine"):
        raise ValueError(f"distanceMeasure is {measure!r}")
    centers = predictors.unit_centers(centers) if measure == "cosine" else centers
    return ModelStage(saved, predictors.Centers(centers, measure == "cosine"), _REGRESSOR)


def of_trees(link: Link, saved: Saved) -> ModelStage:
    single = saved.name.startswith("DecisionTree")
    found = trees.read_model(saved.fetch, saved.metadata, votes=link == "votes", single=single)
    ensemble = Ensemble.of(*found, link, single)
    if link in ("sum", "mean"):
        makes = *_REGRESSOR, *["varianceCol"] * single, "leafCol"
        return ModelStage(saved, predictors.Trees(ensemble, link), makes)
    thresholds = _thresholds(saved, ensemble.sums if link == "votes" else 2)
    return ModelStage(
        saved, predictors.Trees(ensemble, link, thresholds), (*_CLASSIFIER, "leafCol")
    )


def _thresholds(saved: Saved, classes: int) -> list[float] | None:
    if "thresholds" not in saved.params:
        return None
    values = list(map(float, saved.get("thresholds", list)))
    if len(values) != classes or values.count(0) > 1 or not all(v >= 0 for v in values):
        raise ValueError(f"thresholds needs {classes} values, positive but for one 0 at most")
    return values
