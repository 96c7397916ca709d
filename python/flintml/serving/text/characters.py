"""Java's character classes, each as an array of booleans by code point."""

import functools
import sys
import unicodedata

import numpy as np

LINE_ENDS = "\n\r\x85\u2028\u2029"
_COUNT = sys.maxunicode + 1
_POSIX = {  # as the two ends of each range
    "Lower": "az",
    "Upper": "AZ",
    "ASCII": "\x00\x7f",
    "Alpha": "azAZ",
    "Digit": "09",
    "Alnum": "azAZ09",
    "Punct": "!/:@[`{~",
    "Graph": "!~",
    "Print": " ~",
    "Blank": "  \t\t",
    "Cntrl": "\x00\x1f\x7f\x7f",
    "XDigit": "09afAF",
    "Space": "  \t\r",
}
_PROPERTIES = {"IsLetter": "L", "IsDigit": "Nd", "IsPunctuation": "P"}
# The joiners, and the symbols that count as alphabetic.
_OTHER_WORD = "\u200c\u200d\u24b6\u24e9\U0001f130\U0001f149\U0001f150\U0001f169\U0001f170\U0001f189"


def of_ranges(ends: str) -> np.ndarray:
    """The class of some ranges, given as the first and last character of each."""
    members = np.zeros(_COUNT, bool)
    for first, last in zip(ends[::2], ends[1::2], strict=True):
        members[ord(first) : ord(last) + 1] = True
    return members


def of_characters(characters: str) -> np.ndarray:
    return of_ranges("".join(2 * character for character in characters))


def of_categories(*names: str) -> np.ndarray:
    """The class of some of Unicode's general categories, such as ``L`` or ``Nd``."""
    categories = _categories()
    found = [categories[:, : len(name)] == list(name.encode()) for name in names]
    return np.logical_or.reduce([same[:, 0] & same[:, -1] for same in found])


def of_escape(letter: str, unicode: bool) -> np.ndarray:
    """The class of ``\\d``, ``\\h``, ``\\s`` or ``\\w``. ``unicode`` is the flag ``(?U)``."""
    if letter == "h":
        return of_characters(" \t\xa0\u1680\u180e\u202f\u205f\u3000") | of_ranges("\u2000\u200a")
    if not unicode:
        return of_ranges({"d": "09", "s": _POSIX["Space"], "w": "azAZ09__"}[letter])
    if letter == "w":
        return of_categories("L", "M", "Nd", "Nl", "Pc") | of_ranges(_OTHER_WORD)
    return of_categories("Nd") if letter == "d" else of_categories("Z") | of_ranges("\t\r\x85\x85")


def of_property(name: str, unicode: bool) -> np.ndarray | None:
    """The class of ``\\p{name}``, or None if Python lacks the data for it."""
    if name in _POSIX:
        return None if unicode else of_ranges(_POSIX[name])
    name = _PROPERTIES.get(name, name.removeprefix("Is"))
    return members if len(name) in (1, 2) and (members := of_categories(name)).any() else None


def in_either_case(members: np.ndarray) -> np.ndarray:
    """A class under ``(?i)``, which pairs only ASCII's letters."""
    members = members.copy()
    members[65:91] = members[97:123] = members[65:91] | members[97:123]
    return members


def as_regex(members: np.ndarray) -> str:
    """A class in Python's syntax."""
    edges = np.flatnonzero(np.diff(members, prepend=False, append=False)).reshape(-1, 2)
    ranges = "".join(rf"\U{first:08x}-\U{end - 1:08x}" for first, end in edges.tolist())
    return f"[{ranges}]" if ranges else "(?!)"


@functools.cache
def _categories() -> np.ndarray:
    """The two letters of each code point's category."""
    names = np.fromiter(map(unicodedata.category, map(chr, range(_COUNT))), "S2", _COUNT)
    return names.view(np.uint8).reshape(-1, 2)
