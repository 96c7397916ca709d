"""Quantiles and counts are exact, on any number of ranks and in any memory."""

import collections

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

from flintml.compute.memory import Limit, Memory, NoRoomError
from flintml.preprocessing.counts import KeyCounter, ordering
from flintml.preprocessing.quantiles import SortedColumns
from tests.support.ranks import run_ranks


class Tight(Memory):
    work = 20_000

    def __init__(self):
        super().__init__(Limit(4000, binding=False))


@pytest.mark.parametrize("make_memory", [Memory, Tight])
@pytest.mark.parametrize("ranks", [1, 3, 6])
def test_quantiles_are_exact(ranks, make_memory):
    rng = np.random.default_rng(ranks)
    extremes = [-np.inf, -1e308, -5e-324, -0.0, 0.0, 5e-324, 1e308, np.inf, np.nan]
    rows = 2001
    x = np.column_stack(
        [
            rng.normal(1e9, 1, rows),
            rng.integers(-2, 3, rows),
            rng.normal(size=rows) * (rng.random(rows) < 0.3),
            rng.choice(extremes, rows),
            np.full(rows, np.nan),
        ]
    )
    shares = np.array([0.0005, 0.01, 0.25, 1 / 3, 0.5, 0.55, 0.9, 0.9995])
    pieces = np.array_split(x, 20)

    def work(comm):
        columns = SortedColumns(5, memory := make_memory())
        for number, piece in enumerate(pieces):
            if number % min(comm.size, 5) == comm.rank:  # The sixth rank has no rows.
                columns.add(csr_array(piece) if number % 3 else piece)
        found = columns.quantiles(comm, np.arange(5).repeat(8), np.tile(shares, 5), 0.001)
        return found.reshape(5, 8), memory.spilled

    expected = np.full((5, 8), np.nan)
    for column in range(4):
        values = np.sort(x[:, column][~np.isnan(x[:, column])])
        expected[column] = values[np.ceil(shares * len(values)).astype(int) - 1]
        expected[column, [0, -1]] = values[[0, -1]]
    results = run_ranks(ranks, work)
    for found, _ in results:
        np.testing.assert_array_equal(found, expected)
    assert (results[0][1] > 0) == (make_memory is Tight)


@pytest.mark.parametrize("make_memory", [Memory, Tight])
@pytest.mark.parametrize("ranks", [1, 3, 6])
def test_the_first_keys_are_those_of_a_plain_count(ranks, make_memory):
    rng = np.random.default_rng(ranks)
    words = [f"w{n}é" if n > 1 else "" for n in rng.zipf(1.2, 12_000)]
    pieces = np.array_split(np.array(words, object), 30)

    def work(comm):
        counter = KeyCounter(memory := make_memory())
        for number, piece in enumerate(pieces):
            if number % min(comm.size, 5) == comm.rank:
                counter.add(pa.array(piece, pa.string()), np.ones(len(piece)))
        first = counter.first(comm, ordering("descending"), 900, lambda n: n[:, 0] < 500)
        return list(zip(first.keys.to_pylist(), first.counts[:, 0], strict=True)), memory.spilled

    counted = [(word.encode(), n) for word, n in collections.Counter(words).items() if n < 500]
    expected = sorted(counted, key=lambda pair: (-pair[1], pair[0]))[:900]
    results = run_ranks(ranks, work)
    assert all(found == expected for found, _ in results)
    assert (results[0][1] > 0) == (make_memory is Tight)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be"])
def test_keys_sort_as_in_sql_or_as_in_java(encoding):
    texts = ["\uff21", "\U0001f600", "a", "", "\ue000x", "é", "\ud7ff", "a\U0001f600", "a\uffff"]

    def work(comm):
        counter = KeyCounter(Memory())
        counter.add(pa.array(texts), np.ones(len(texts)))
        return counter.first(comm, ordering(None, utf16=encoding != "utf-8")).keys.to_pylist()

    found = [key.decode() for key in run_ranks(1, work)[0]]
    assert found == sorted(texts, key=lambda text: text.encode(encoding))


def test_labels_that_outgrow_a_rank_are_an_error():
    def work(comm):
        counter = KeyCounter(Memory(Limit(1000)))
        counter.add(pa.array(list(map(str, range(500)))), np.ones(500))
        counter.first(comm, ordering(None))

    with pytest.raises(NoRoomError, match="labels cannot spill"):
        run_ranks(1, work)
