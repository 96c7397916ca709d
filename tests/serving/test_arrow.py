"""Rows go from Arrow through the stages and back with nothing lost."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from flintml.compute.matrices import stored_as
from flintml.errors import InvalidDataError
from flintml.serving.arrow import as_text, batch_of, rows_of
from flintml.serving.stages.base import FittedStage
from flintml.serving.stages.catalog import stage_of
from flintml.serving.stages.text import term_counts

NAN = float("nan")
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def dense(*values):
    return {"type": 1, "values": list(values)}


def sparse(size, indices=(), values=()):
    return {"type": 0, "size": size, "indices": list(indices), "values": list(values)}


def apply(rows, name, data=None, **params):
    stage_of(pickle.loads(pickle.dumps(FittedStage(name, params, data or {})))).apply(rows)


def trips(batch, types=None):
    """The rows of a batch that is a slice, and the same after one and two round trips."""
    rows = rows_of(
        pa.Table.from_batches([batch] * 2).combine_chunks().to_batches()[0][len(batch) :],
        types or {},
    )
    for _ in range(3):
        yield rows
        rows = rows_of(batch_of(rows, batch.schema.names), types or {})


def test_numbers_and_strings_keep_their_nulls():
    columns = {"x": [1.0, None, NAN], "s": ["é", None, ""], "t": [["a", None], None, []]}
    for rows in trips(pa.record_batch(columns)):
        assert_array_equal(rows.numbers("x"), [1, NAN, NAN])
        assert rows.nulls("x", np.isnan(rows.numbers("x"))).tolist() == [False, True, False]
        assert rows.texts("s").to_pylist() == columns["s"]
        assert rows.tokens("t").to_pylist() == columns["t"]


@pytest.mark.parametrize(
    "picked", [[0, 1, 2, 3, 4], [0, 4], [0, 2], [1, 3], [3], [3, 2], [2], []], ids=str
)
def test_vectors_keep_their_values_storage_and_nulls(picked):
    cells = [dense(1, 0, 2), sparse(3, [0, 2], [0, 5]), None, sparse(3), dense(0, 0, NAN)]
    expected = np.array([[1, 0, 2], [0, 0, 5], [NAN] * 3, [0, 0, 0], [0, 0, NAN]])[picked]
    batch = pa.record_batch({"v": pa.array([cells[n] for n in picked], VECTOR)})
    for rows in (
        trips(batch, {"v": "vector(3)"}) if picked else [rows_of(batch, {"v": "vector(3)"})]
    ):
        assert rows.vectors_or_nan("v")[1].tolist() == [n == 2 for n in picked]
        assert all(
            rows.sparse_in_spark("v")[at] == (n in (1, 3)) for at, n in enumerate(picked) if n != 2
        )
        apply(rows, "VectorAssembler", inputCols=["v"], outputCol="w", handleInvalid="keep")
        assert_array_equal(stored_as(rows.vectors("w"), dense=True), expected)


def test_vectors_of_several_sizes_last_until_a_stage_skips_or_refuses_them():
    batch = pa.record_batch({"v": pa.array([dense(1, 2), sparse(3), None], VECTOR)})
    *_, rows = trips(batch, {"v": "vector"})
    with pytest.raises(InvalidDataError, match="vectors of 2 and of 3 values"):
        rows.vectors("v")
    apply(rows, "VectorSizeHint", inputCol="v", size=2, handleInvalid="skip")
    assert rows.vectors("v").tolist() == [[1, 2]]


@pytest.mark.parametrize(("policy", "expected"), [("keep", [1, 0, 2, 2]), ("skip", [1])])
def test_an_indexer_reads_sparks_text_for_a_number(policy, expected):
    columns = {"x": [1e10, NAN, None, 2.0], as_text("x"): ["1.0E10", "NaN", None, "2.0"]}
    rows = rows_of(pa.record_batch(columns), {"x": "double"})
    data = {"labelsArray": [["NaN", "1.0E10"]]}
    apply(rows, "StringIndexerModel", data, inputCol="x", outputCol="i", handleInvalid=policy)
    assert batch_of(rows, ["i"])["i"].to_pylist() == expected


def test_terms_are_counted_once_however_they_are_encoded():
    values = pa.DictionaryArray.from_arrays([0, 2, 1, None, 2], ["a", "b", "a", "unused"])
    tokens = pa.ListArray.from_arrays([0, 3, 3, 5], values)
    for form in (tokens, pa.array(tokens.to_pylist())):
        terms, *counts = term_counts(form)
        found = dict(zip(terms.to_pylist(), zip(*counts, strict=True), strict=True))
        assert found == {"a": (3, 2), "b": (1, 1), None: (1, 1)}
