"""The 32-bit MurmurHash3 of strings, as Spark computes it."""

import numpy as np
import pyarrow as pa

from flintml.serving.strings import bytes_of

SEED = 42


def murmur3(strings: pa.Array, bytewise_tail: bool) -> np.ndarray:
    """Each string's hash, as a signed integer.

    Before 3.0, Spark had a ``bytewise_tail``: it took each of the last bytes as a whole word.
    """
    data, offsets = bytes_of(strings)
    padded = np.concatenate([data, np.zeros(4, np.uint8)])
    words = np.ndarray(len(data) + 1, "<u4", padded, strides=1)  # the one at each byte
    starts, lengths = offsets[:-1], np.diff(offsets)
    hashes = np.full(len(strings), SEED, np.uint32)
    longer, done = np.arange(len(strings)), 0
    while len(longer := longer[lengths[longer] >= done + 4]):
        hashes[longer] = _absorb(hashes[longer], words[starts[longer] + done])
        done += 4

    tails, left = starts + (lengths & ~3), (lengths & 3).astype(np.uint32)
    if bytewise_tail:
        for place in range(3):
            signed = padded.view(np.int8)[tails + place].astype(np.int32).view(np.uint32)
            hashes = np.where(place < left, _absorb(hashes, signed), hashes)
    else:
        hashes ^= _scramble(words[tails] & ((np.uint32(1) << 8 * left) - np.uint32(1)))

    hashes ^= lengths.astype(np.uint32)
    hashes = (hashes ^ hashes >> 16) * np.uint32(0x85EBCA6B)
    hashes = (hashes ^ hashes >> 13) * np.uint32(0xC2B2AE35)
    return (hashes ^ hashes >> 16).view(np.int32)


def _absorb(hashes: np.ndarray, words: np.ndarray) -> np.ndarray:
    return _rotate(hashes ^ _scramble(words), 13) * np.uint32(5) + np.uint32(0xE6546B64)


def _scramble(words: np.ndarray) -> np.ndarray:
    return _rotate(words * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)


def _rotate(words: np.ndarray, bits: int) -> np.ndarray:
    return words << bits | words >> 32 - bits
