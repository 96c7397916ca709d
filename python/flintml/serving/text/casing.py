"""Java's ``String.toLowerCase``."""

import functools
import re
import unicodedata
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from flintml.serving.strings import bytes_of, from_strings, to_numpy

_SIGMA = "\u03a3"
_FINAL_SIGMA = "\u03c2"
_DOTTED_I = "\u0130"
_DOTLESS_I = "\u0131"
_DOT = "\u0307"

_WITH_SIGMA = re.compile(f"(?:^| )[^ {_SIGMA}]*{_SIGMA}[^ ]*")  # No word crosses a space.
# A word to Java's BreakIterator, in the roles that _role gives to its characters.
_WORD = re.compile(r"(?:a[m_]*(?:[-.]_*(?=a)|\|_*(?=0))?|0[m_]*(?:[,.]_*(?=0))?)+")
_ROLES = {'"': ".", "'": ".", ".": ".", ",": ",", "\u066b": ",", "\u2027": "-", "\xad": "-"}
_ROLES |= {"\u0964": "|", "\u0965": "|"}
_CATEGORY_ROLES = {"Cf": "_", "Mn": "m", "Me": "m", "Pd": "-", "Pc": "-", "Mc": "a"}
_CATEGORY_ROLES |= {"L": "a", "N": "0"}
_JAPANESE = re.compile("[\u3005\u4e00-\u9fa5\uf900-\ufa2d\u3041-\u3094\u309b-\u309e\u30a1-\u30fe]")
_OTHER_CASED = re.compile(
    "[\u02b0-\u02b8\u02c0\u02c1\u02e0-\u02e4\u0345\u037a\u1d2c-\u1d61\u2160-\u217f\u24b6-\u24e9]"
)


def lowercase(strings: pa.Array, turkic: bool = False) -> pa.Array:
    """Strings without nulls, in lower case. ``turkic`` is for the languages tr and az."""
    if not turkic and bytes_of(strings)[0].max(initial=0) < 0x80:
        return pc.ascii_lower(strings)
    # Arrow maps each character by itself, to one other. These few need more.
    special = pc.match_substring_regex(strings, f"[{_SIGMA}{_DOTTED_I}{'I' * turkic}]")
    if to_numpy(special).any():  # true_count crashes pyarrow 15.
        texts = [_resolved(text, turkic) for text in strings.filter(special).to_pylist()]
        strings = pc.replace_with_mask(strings, special, from_strings(texts))
    return pc.utf8_lower(strings)


def _resolved(text: str, turkic: bool) -> str:
    """The text with those characters in lower case that depend on their context or grow."""
    if _SIGMA in text:
        text = _WITH_SIGMA.sub(lambda part: _final_sigmas(part[0]), text)
    if not turkic:
        return text.replace(_DOTTED_I, "i" + _DOT)
    first, *others = text.replace(_DOTTED_I, "i").split("I")
    return first + "".join(map(_turkic_i, others))


def _turkic_i(after: str) -> str:
    """A capital I and the text after it. A dot above makes it an i, and is dropped."""
    marks, dot, rest = after.partition(_DOT)
    if dot and all(unicodedata.combining(mark) not in (0, 230) for mark in marks):
        return "i" + marks + rest
    return _DOTLESS_I + after


@functools.lru_cache(1 << 14)
def _final_sigmas(text: str) -> str:
    """A capital sigma is final if it is the last of several cased letters in its word."""
    letters = list(text)
    for word in _WORD.finditer("".join(map(_role, text))):
        # Java also finds a boundary after a surrogate pair, unless that starts the string.
        pairs = [at + 1 for at in range(*word.span()) if at and text[at] > "\uffff"]
        for start, end in pairwise([word.start(), *pairs, word.end()]):
            cased = [at for at in range(start, end) if _is_cased(text[at])]
            if len(cased) > 1 and text[cased[-1]] == _SIGMA:
                letters[cased[-1]] = _FINAL_SIGMA
    return "".join(letters)


def _role(character: str) -> str:
    """A letter is a, a digit 0, a mark m, and what is ignored _.

    What joins letters is -, digits a comma, both a period, and a letter to a digit |.
    """
    if _JAPANESE.match(character):
        return " "
    category = unicodedata.category(character)
    by_category = _CATEGORY_ROLES.get(category) or _CATEGORY_ROLES.get(category[0], " ")
    return _ROLES.get(character, by_category)


def _is_cased(character: str) -> bool:
    category = unicodedata.category(character)
    return category in ("Lu", "Ll", "Lt") or bool(_OTHER_CASED.match(character))
