"""A model gives the same outputs by ``predict``, the UDF, the JVM and ``load_local``."""

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

import flintml
from flintml.errors import InvalidDataError
from tests.support.catalog import ENTRIES, SAVED
from tests.support.frames import frame, sample, sparse

ORDINARY = sample(rows=4)[0]
EXTREME = np.array(
    [[0, 0, 0, 0], [-0.0, 5e-324, 0, -1e-300], [1e6, -1e6, 0, 1], [0, 0, -1e12, 0], [0, 3e9, 0, 0]]
)
NOT_FINITE = np.array([[np.nan, 1, 0, 2], [0, np.inf, 1, 0], [1, 0, 0, -np.inf]])
METHODS = {
    "predictionCol": "predict",
    "rawPredictionCol": "predictRaw",
    "probabilityCol": "predictProbability",
}

every_entry = pytest.mark.parametrize("entry", ENTRIES, ids=str)


def saved_path(entry):
    return str(max(SAVED.glob(f"v*/{entry}/model")))


def takes_any_value(model):
    """Only clustering has no answer for a row that is not finite."""
    return model.hasParam("labelCol") or not model.hasParam("predictionCol")


@every_entry
@pytest.mark.classic
def test_awkward_rows(spark, entry):
    model = entry.kind._model_class.load(saved_path(entry))
    x = np.vstack([ORDINARY, EXTREME, *([NOT_FINITE] if takes_any_value(model) else [])])
    df = frame(spark, x, vectors=(Vectors.dense, sparse))
    predictor = model._configured()
    in_jvm = model._transform_in_jvm(df, predictor)
    by_udf = model._transform_in_python(df, predictor, on_gpu=False)
    assert by_udf.schema == in_jvm.schema
    collected = {"jvm": in_jvm.collect(), "udf": by_udf.collect()}
    local = flintml.load_local(saved_path(entry)).transform({model._features(): x})

    for param, expected in predictor.predict(x).items():
        found = {}
        if column := model._get(param):
            found = {route: [row[column] for row in rows] for route, rows in collected.items()}
            found["load_local"] = local[column]
        if param in METHODS:
            found["method"] = [getattr(model, METHODS[param])(Vectors.dense(row)) for row in x]
        for route, values in found.items():
            np.testing.assert_allclose(
                np.array(values), expected, rtol=1e-12, atol=1e-14, err_msg=f"{param} by {route}"
            )


@pytest.mark.parametrize(("value", "shown"), [(np.nan, "NaN"), (2e140, r"2e\+140")])
def test_a_row_without_a_nearest_center_has_one_error(spark, value, shown):
    [entry] = (entry for entry in ENTRIES if str(entry) == "KMeans")
    model = entry.kind._model_class.load(saved_path(entry))
    x = np.array([[0, 1, value, 3]])
    message = f"at index 2, holds {shown}, so that row has no nearest center"
    with pytest.raises(InvalidDataError, match=message):
        model.predict(Vectors.dense(x[0]))
    with pytest.raises(InvalidDataError, match=message):
        flintml.load_local(saved_path(entry)).predict(x)
    with pytest.raises(Exception, match=message):
        model._transform_in_python(frame(spark, x), model._configured(), on_gpu=False).collect()
