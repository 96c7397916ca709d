"""The stages that split text into tokens, and count those."""

from abc import abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from flintml.serving.stages.base import ColumnStage, StageSource, always_sparse
from flintml.serving.strings import (
    StringColumn,
    from_numpy,
    from_strings,
    lists_of,
    nulls_of,
    to_numpy,
)
from flintml.serving.table import Rows
from flintml.serving.text.casing import lowercase
from flintml.serving.text.hashing import SEED, murmur3
from flintml.serving.text.lookup import TermIndex
from flintml.serving.text.patterns import translate
from flintml.serving.text.tokens import Tokens, tokenize

_TOKENS = "array<string>"
_REMEDY = "Filter out those rows, or fill them with empty text"


class RegexTokenizer(ColumnStage):
    """Splits text into tokens. MLlib's Tokenizer is one with fixed settings."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        fixed = saved.name == "Tokenizer"
        self._pattern = translate(r"\s" if fixed else saved.get("pattern", str))
        self._gaps = fixed or saved.get("gaps", bool)
        self._lower = fixed or saved.get("toLowercase", bool)
        self._min_length = 0 if fixed else saved.get("minTokenLength", int)

    def apply(self, rows: Rows) -> None:
        (name,), (output,) = self.inputs, self.outputs
        texts = rows.texts(name)
        rows.refuse(nulls_of(texts), name, "has no text", _REMEDY)
        texts = lowercase(texts) if self._lower else texts
        tokens = tokenize(texts, self._pattern, self._gaps, self._min_length)
        rows.add(output, StringColumn(tokens.to_arrow()), _TOKENS)


class StopWordsRemover(ColumnStage):
    """Drops the tokens that are in a list."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._exact = saved.get("caseSensitive", bool)
        # MLlib takes the whole name for a language, so tr_TR has no rules of its own.
        language = saved.get("locale", str)
        if language == "lt" and not self._exact:
            raise NotImplementedError("a StopWordsRemover with Lithuanian rules for case")
        self._turkic = language in ("tr", "az")
        words = saved.get("stopWords", list)
        self._drops_null = None in words
        self._words = self._compared(from_strings([word for word in words if word is not None]))

    def apply(self, rows: Rows) -> None:
        for name, output in zip(self.inputs, self.outputs, strict=True):
            tokens = _tokens_of(rows, name)
            stops = to_numpy(pc.is_in(self._compared(tokens.terms), self._words))
            wanted = ~np.append(stops, self._drops_null)
            rows.add(
                output, StringColumn(tokens.filter(wanted.take(tokens.places)).to_arrow()), _TOKENS
            )

    def _compared(self, words: pa.Array) -> pa.Array:
        return words if self._exact else lowercase(words, self._turkic)


class NGram(ColumnStage):
    """Joins each run of n tokens with spaces."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._n = saved.get("n", int)

    def apply(self, rows: Rows) -> None:
        (name,), (output,) = self.inputs, self.outputs
        tokens = _tokens_of(rows, name)
        ends = tokens.starts[1:].repeat(np.diff(tokens.starts))
        firsts = np.flatnonzero(np.arange(len(ends)) + self._n <= ends)
        terms = pa.concat_arrays([tokens.terms, from_strings(["null"])])
        words = [terms.take(from_numpy(tokens.places[firsts + at])) for at in range(self._n)]
        grams = pc.binary_join_element_wise(*words, from_strings([" "])[0])
        rows.add(output, StringColumn(lists_of(grams, firsts.searchsorted(tokens.starts))), _TOKENS)


class TermCounter(ColumnStage):
    """Base class of the stages that make a sparse vector of counts from each row's tokens."""

    def __init__(self, saved: StageSource, num_features: int, min_count: float = 1) -> None:
        super().__init__(saved)
        self._num_features = num_features
        self._min_count = min_count  # Below 1, it is a share of the row's tokens.
        self._binary = saved.get("binary", bool)

    def apply(self, rows: Rows) -> None:
        (name,), (output,) = self.inputs, self.outputs
        tokens = _tokens_of(rows, name)
        x = _count(tokens, self._features(tokens.terms), self._num_features)
        if self._min_count != 1:
            lengths = np.diff(tokens.starts).repeat(np.diff(x.indptr))
            x.data[x.data < self._min_count * (lengths if self._min_count < 1 else 1)] = 0
            x.eliminate_zeros()
        if self._binary:
            x.data[:] = 1
        rows.add(output, x, storage=always_sparse)

    @abstractmethod
    def _features(self, terms: pa.Array) -> np.ndarray:
        """Each term's feature, and then a null's. It is -1 for those that are not counted."""


class HashingTF(TermCounter):
    """Counts tokens by their hashes."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved, saved.get("numFeatures", int))
        self._bytewise_tail = saved.saved_before(3, 0)

    def _features(self, terms: pa.Array) -> np.ndarray:
        return np.append(murmur3(terms, self._bytewise_tail), SEED) % self._num_features


class CountVectorizer(TermCounter):
    """Counts the tokens that are in a vocabulary."""

    def __init__(self, saved: StageSource) -> None:
        (vocabulary,) = saved.row(vocabulary=pa.list_(pa.string()))
        super().__init__(saved, len(vocabulary), saved.number("minTF"))
        self._indices = TermIndex(vocabulary)
        if len(self._indices.by_term) < len(vocabulary):
            raise NotImplementedError("a CountVectorizerModel whose vocabulary repeats a term")

    def _features(self, terms: pa.Array) -> np.ndarray:
        return np.append(self._indices.find(terms), self._indices.by_term.get(None, -1))


def term_counts(tokens: pa.ListArray) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Each distinct term, how often it occurs, and in how many rows. A null token is a term."""
    found = Tokens.from_arrow(tokens)
    distinct = pa.concat_arrays([found.terms, pa.nulls(1, pa.string())]).dictionary_encode("encode")
    terms = distinct.dictionary
    x = _count(found, to_numpy(distinct.indices), len(terms))
    counts = np.bincount(x.indices, x.data, len(terms)).astype(np.int64)
    used = np.flatnonzero(counts)
    documents = np.bincount(x.indices, minlength=len(terms))
    return terms.take(from_numpy(used)), counts[used], documents[used]


def _tokens_of(rows: Rows, name: str) -> Tokens:
    lists = rows.tokens(name)
    rows.refuse(nulls_of(lists), name, "has no list of tokens", "Filter out those rows")
    return Tokens.from_arrow(lists)


def _count(tokens: Tokens, features: np.ndarray, num_features: int) -> csr_array:
    """Rows × features, from each term's feature, or -1. One sort is quicker than one per row."""
    tokens = tokens.filter((features >= 0).take(tokens.places))
    count, bits = len(tokens.starts) - 1, num_features.bit_length()
    keys = (np.arange(count, dtype=np.int64) << bits).repeat(np.diff(tokens.starts))
    keys |= features.take(tokens.places)
    keys.sort()
    changes = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=changes[1:-1])
    runs = np.flatnonzero(changes)
    indices = keys.take(runs[:-1]).astype(np.int32) & np.int32((1 << bits) - 1)
    starts = runs.searchsorted(tokens.starts).astype(np.int32)
    x = csr_array((np.diff(runs).astype(float), indices, starts), (count, num_features))
    x.has_canonical_format = True
    return x
