"""The stages that count terms."""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from flintml.serving.strings import encoded, flattened, from_numpy


def term_counts(tokens: pa.ListArray) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Each distinct term, how often it occurs, and in how many rows. A null token is a term."""
    values, starts = flattened(tokens)
    terms, places = encoded(values)
    distinct = pa.concat_arrays([terms, pa.nulls(1, terms.type)]).dictionary_encode("encode")
    terms = distinct.dictionary
    x = _count(distinct.indices.to_numpy()[places], starts, len(terms))
    counts = np.bincount(x.indices, x.data, len(terms)).astype(np.int64)
    used = np.flatnonzero(counts)
    documents = np.bincount(x.indices, minlength=len(terms))
    return terms.take(from_numpy(used)), counts[used], documents[used]


def _count(features: np.ndarray, starts: np.ndarray, width: int) -> csr_array:
    x = csr_array((np.ones(len(features)), features, starts), (len(starts) - 1, width))
    x.sum_duplicates()
    return x
