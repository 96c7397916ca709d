"""Finds terms in a vocabulary. Arrow's ``index_in`` would hash all of it again for each batch."""

import functools
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flintml.serving.strings import from_numpy, from_strings, to_numpy
from flintml.serving.text.hashing import murmur3

_FEW = 2000  # For fewer terms, a dict alone is quicker.


class TermIndex:
    """The index of each term of a vocabulary. Of a repeated term, the last counts."""

    def __init__(self, terms: list[str]) -> None:
        self.by_term: dict[str | None, int] = {term: index for index, term in enumerate(terms)}

    def find(self, terms: pa.Array) -> np.ndarray:
        """Each term's index, or -1. None of them is null."""
        if min(len(terms), len(self.by_term)) < _FEW:
            return self._in_dict(terms)
        known, indices, slots, contested = self._table
        hashes = murmur3(terms, bytewise_tail=False) & len(slots) - 1
        places = slots.take(hashes)
        same = to_numpy(pc.equal(known.take(from_numpy(places)), terms))
        found = np.where(same, indices.take(places), -1)
        unsure = np.flatnonzero(contested.take(hashes) & ~same)
        found[unsure] = self._in_dict(terms.take(from_numpy(unsure)))
        return found

    def _in_dict(self, terms: pa.Array) -> np.ndarray:
        found = map(self.by_term.get, terms.to_pylist(), repeat(-1))
        return np.fromiter(found, np.int32, len(terms))

    @functools.cached_property
    def _table(self) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
        """The terms, their indices, and by hash the first term and whether there are others."""
        terms = [term for term in self.by_term if term is not None]
        known = from_strings(terms)
        indices = np.fromiter(map(self.by_term.get, terms), np.int32, len(terms))
        slots = np.zeros(4 << len(terms).bit_length(), np.int32)
        hashes = murmur3(known, bytewise_tail=False) & len(slots) - 1
        taken, firsts = np.unique(hashes, return_index=True)
        slots[taken] = firsts
        return known, indices, slots, np.bincount(hashes, minlength=len(slots)) > 1
