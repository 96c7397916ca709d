"""Rows of tokens as numbers, and the splitting of strings into them."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from flintml.serving.strings import (
    bytes_of,
    encoded,
    flattened,
    from_bytes,
    from_numpy,
    from_strings,
    lists_of,
)
from flintml.serving.text.patterns import JavaPattern


@dataclass(frozen=True)
class Tokens:
    """Rows of tokens, dictionary-encoded so that string work is done once for each term."""

    terms: pa.Array  # Some may be unused.
    places: np.ndarray  # each token's among the terms, or for a null one past the last
    starts: np.ndarray  # of each row's tokens, and the end of the last

    @classmethod
    def from_arrow(cls, lists: pa.ListArray) -> "Tokens":
        values, starts = flattened(lists)
        return cls(*encoded(values), starts)

    def to_arrow(self) -> pa.ListArray:
        places = from_numpy(self.places, nulls=self.places == len(self.terms))
        return lists_of(pa.DictionaryArray.from_arrays(places, self.terms, safe=False), self.starts)

    def filter(self, wanted: np.ndarray) -> "Tokens":
        if wanted.all():
            return self
        kept = np.flatnonzero(wanted)
        return Tokens(self.terms, self.places.take(kept), kept.searchsorted(self.starts))


def tokenize(strings: pa.Array, pattern: JavaPattern, gaps: bool, min_length: int) -> Tokens:
    """The matches in each string, or what Java's ``split`` finds between them."""
    if pattern.members is None:
        find = pattern.regex.split if gaps else pattern.regex.findall
        found = list(map(find, strings.to_pylist()))
        values = from_strings(list(chain.from_iterable(found)))
        starts = np.cumsum([0, *map(len, found)])
    else:
        values, starts = _split_by_class(strings, pattern.members, pattern.repeats, gaps)
    tokens = Tokens(*encoded(values), starts)
    lengths = _utf16_lengths(tokens.terms)
    if (short := lengths < min_length).any():
        return tokens.filter((~short).take(tokens.places))
    if gaps and not lengths.all():
        return _without_trailing(tokens, empty=lengths.argmin())
    return tokens


def _split_by_class(
    strings: pa.Array, members: np.ndarray, repeats: bool, gaps: bool
) -> tuple[pa.Array, np.ndarray]:
    data, offsets = bytes_of(strings)
    inside = _in_class(data, members)
    joined = np.zeros(len(data) + 1, bool)  # whether a byte carries on the last one's match
    if repeats:
        np.logical_and(inside[1:], inside[:-1], out=joined[1:-1])
        joined[offsets] = False
    else:
        np.less(data.view(np.int8), -0x40, out=joined[:-1])
    begins = np.flatnonzero(inside > joined[:-1])
    ends = np.flatnonzero(inside > joined[1:]) + 1
    starts = begins.searchsorted(offsets)
    if gaps:
        begins, ends = (
            np.insert(ends, starts[:-1], offsets[:-1]),
            np.insert(begins, starts[1:], offsets[1:]),
        )
        starts += np.arange(len(starts))
    cuts = np.zeros(2 * len(begins) + 1, np.int32)
    cuts[1::2], cuts[2::2] = begins, ends
    every_other = from_numpy(np.arange(1, len(cuts) - 1, 2, dtype=np.int32))
    return from_bytes(data, cuts).take(every_other), starts


def _in_class(data: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Whether each byte of UTF-8 is part of a character in the class."""
    table = members[:0x80].tobytes() + members[-1:].tobytes() * 0x80
    inside = np.frombuffer(bytearray(data).translate(table), bool)
    if data.max(initial=0) >= 0x80 and members[0x80:].any() != members[0x80:].all():
        others = np.flatnonzero(data >= 0x80)
        points = np.frombuffer(data[others].tobytes().decode().encode("utf-32-le"), "<u4")
        inside[others] = members[points].repeat(2 + (points >= 0x800) + (points >= 0x10000))
    return inside


def _utf16_lengths(strings: pa.Array) -> np.ndarray:
    data, offsets = bytes_of(strings)
    continuations, pairs = np.flatnonzero(data & 0xC0 == 0x80), np.flatnonzero(data >= 0xF0)
    return np.diff(offsets - continuations.searchsorted(offsets) + pairs.searchsorted(offsets))


def _without_trailing(tokens: Tokens, empty: np.integer) -> Tokens:
    """Java drops the empty tokens that end a row, unless the row's string was itself empty."""
    blanks = np.flatnonzero(tokens.places == empty)
    rows = tokens.starts.searchsorted(blanks, side="right") - 1
    ends = tokens.starts[rows + 1]
    trailing = blanks.searchsorted(ends) - np.arange(len(blanks)) == ends - blanks
    wanted = np.ones(len(tokens.places), bool)
    wanted[blanks[trailing & (ends - tokens.starts[rows] > 1)]] = False
    return tokens.filter(wanted)
