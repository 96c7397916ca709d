"""Rows go from Arrow through the stages and back with nothing lost."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from flintml.compute.matrices import stored_as
from flintml.errors import InvalidDataError
from flintml.serving.arrow import as_text, batch_of, rows_of
from flintml.serving.stages.text import term_counts
from tests.serving.in_memory import VECTOR, apply, dense, sparse

NAN = float("nan")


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
    for rows in trips(pa.RecordBatch.from_pydict(columns)):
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
    batch = pa.RecordBatch.from_pydict({"v": pa.array([cells[n] for n in picked], VECTOR)})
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
    batch = pa.RecordBatch.from_pydict({"v": pa.array([dense(1, 2), sparse(3), None], VECTOR)})
    *_, rows = trips(batch, {"v": "vector"})
    with pytest.raises(InvalidDataError, match="vectors of 2 and of 3 values"):
        rows.vectors("v")
    apply(rows, "VectorSizeHint", inputCol="v", size=2, handleInvalid="skip")
    assert rows.vectors("v").tolist() == [[1, 2]]


@pytest.mark.parametrize(("policy", "expected"), [("keep", [1, 0, 2, 2]), ("skip", [1])])
def test_an_indexer_reads_sparks_text_for_a_number(policy, expected):
    columns = {"x": [1e10, NAN, None, 2.0], as_text("x"): ["1.0E10", "NaN", None, "2.0"]}
    rows = rows_of(pa.RecordBatch.from_pydict(columns), {"x": "double"})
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


@pytest.mark.parametrize("picked", [[0, 1, 2], [0], [1]], ids=str)
def test_a_nan_factor_spoils_only_the_zeros_that_spark_stores(picked):
    cells = [sparse(2, [1], [3]), dense(0, 1), sparse(2, [0], [0])]
    rows = rows_of(
        pa.RecordBatch.from_pydict({"v": pa.array([cells[n] for n in picked], VECTOR)}), {}
    )
    apply(rows, "IDFModel", {"idf": np.array([NAN, 2])}, inputCol="v", outputCol="w")
    expected = np.array([[0, 6], [NAN, 2], [NAN, 0]])[picked]
    assert_array_equal(stored_as(rows.vectors("w"), dense=True), expected)


def test_wide_rows_stay_sparse_through_a_min_max_scaler():
    lowest, highest = np.zeros(10**6), np.full(10**6, 4.0)
    lowest[1], highest[2] = -4, 0
    cells = [sparse(10**6, [0, 1], [1, 2]), sparse(10**6)]
    rows = rows_of(pa.RecordBatch.from_pydict({"v": pa.array(cells, VECTOR)}), {})
    data = {"originalMin": lowest, "originalMax": highest}
    apply(rows, "MinMaxScalerModel", data, inputCol="v", outputCol="w", min=0, max=1)
    assert rows.vectors("w").nnz == 5
    assert rows.vectors("w")[:, :3].toarray().tolist() == [[0.25, 0.75, 0.5], [0, 0.5, 0.5]]


def test_components_in_memory_project_rows():
    rows = rows_of(pa.RecordBatch.from_pydict({"v": pa.array([dense(1, 2)], VECTOR)}), {})
    data = {"pc": np.array([[3.0], [4.0]]), "explainedVariance": np.ones(1)}
    apply(rows, "PCAModel", data, inputCol="v", outputCol="w", k=1)
    assert rows.vectors("w").tolist() == [[11]]


def test_arrow_rows_are_transformed_without_importing_pandas():
    program = """
import sys, pyarrow as pa
from flintml.serving.arrow import batch_of, rows_of
from flintml.serving.stages.text import term_counts
from flintml.serving.strings import from_strings
from tests.serving.in_memory import apply
rows = rows_of(pa.RecordBatch.from_arrays([from_strings(["É a", "b"])], names=["t"]), {})
apply(rows, "Tokenizer", inputCol="t", outputCol="w")
apply(rows, "HashingTF", inputCol="w", outputCol="v", numFeatures=9, binary=False)
term_counts(rows_of(batch_of(rows, ["w", "v"]), {}).tokens("w"))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])


def test_a_batch_whose_rows_are_all_skipped_goes_on_through_the_stages():
    rows = rows_of(pa.RecordBatch.from_pydict({"s": ["a b", None]}), {})
    io = {"inputCol": "s", "outputCol": "i"}
    apply(rows, "StringIndexerModel", {"labelsArray": [["c"]]}, handleInvalid="skip", **io)
    apply(rows, "Tokenizer", inputCol="s", outputCol="w")
    apply(rows, "NGram", inputCol="w", outputCol="g", n=2)
    apply(rows, "HashingTF", inputCol="g", outputCol="h", numFeatures=9, binary=False)
    apply(rows, "VectorAssembler", inputCols=["i", "h"], outputCol="v", handleInvalid="error")
    rows = rows_of(batch_of(rows, ["s", "i", "w", "v"]), {"v": "vector(10)"})
    assert rows.vectors("v").shape == (0, 10)
    assert [len(part) for part in term_counts(rows.tokens("w"))] == [0, 0, 0]


def test_large_strings_are_read_as_others_are():
    large = pa.large_string()
    columns = {"s": pa.array(["A b"], large), "t": pa.array([["a", "b"]], pa.list_(large))}
    rows = rows_of(pa.RecordBatch.from_pydict(columns), {})
    apply(rows, "Tokenizer", inputCol="s", outputCol="w")
    apply(rows, "NGram", inputCol="t", outputCol="g", n=2)
    assert batch_of(rows, ["w", "g"]).to_pylist() == [{"w": ["a", "b"], "g": ["a b"]}]
