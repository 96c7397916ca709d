"""Translates Java's regular expressions into Python's, and refuses what would change meaning."""

import re
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from flintml.serving.text import characters

_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "a": "\a", "e": "\x1b"}
_END = r"(?=(?:\r\n|(?<!\r)\n|[\r\x85\u2028\u2029])?\Z)"  # or before the last line's end
_ANCHORS = {"^": r"\A", r"\A": r"\A", "$": _END, r"\Z": _END, r"\z": r"\Z"}
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)|\\.", re.DOTALL)


@dataclass(frozen=True)
class JavaPattern:
    """A Java regular expression, which never matches the empty string."""

    regex: re.Pattern[str]
    members: np.ndarray | None  # the class, if the pattern is one class, alone or with a +
    repeats: bool  # whether it has that +


def translate(pattern: str) -> JavaPattern:
    """Raise ``NotImplementedError``, with the reason, unless the meaning is sure to be Java's."""
    return _Parser(pattern).parse()


class _Part(NamedTuple):
    """The translation of a part of a pattern."""

    regex: str
    optional: bool = False  # whether it can match the empty string
    members: np.ndarray | None = None
    repeats: bool = False


class _Parser:
    """A recursive-descent parser for the part of Java's syntax that has a translation."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._rest = _QUOTED.sub(_unquoted, pattern)
        flags = self._take(r"\(\?[isuU]+\)")
        self._any_case = "i" in flags
        self._unicode = "U" in flags
        self._dot_all = "s" in flags
        self._lookbehinds = 0  # how many are open
        if self._any_case and "u" in flags.lower():
            self._refuse("ignores the case of letters beyond ASCII")

    def parse(self) -> JavaPattern:
        whole = self._alternatives()
        if self._rest:
            self._unknown()
        if whole.optional:
            self._refuse("can match the empty string, where Java splits characters in half")
        try:
            regex = re.compile(whole.regex)
        except (re.error, OverflowError) as error:
            self._refuse(f"has no translation ({error})")
        return JavaPattern(regex=regex, members=whole.members, repeats=whole.repeats)

    def _alternatives(self) -> _Part:
        parts = [self._sequence()]
        while self._take(r"\|"):
            parts.append(self._sequence())
        if len(parts) == 1:
            return parts[0]
        return _Part("|".join(p.regex for p in parts), any(p.optional for p in parts))

    def _sequence(self) -> _Part:
        parts = []
        while self._rest[:1] not in ("", "|", ")"):
            parts.append(self._quantified(self._atom()))
        if len(parts) == 1:
            return parts[0]
        return _Part("".join(p.regex for p in parts), all(p.optional for p in parts))

    def _quantified(self, part: _Part) -> _Part:
        if not (times := self._take(r"(?:[?*+]|\{[0-9]+(?:,[0-9]*)?\})\??")):
            return part
        if part.optional:
            self._refuse("repeats what can match the empty string")
        optional = bool(re.match(r"[?*]|\{0+[,}]", times))
        members = part.members if times == "+" else None
        return _Part(part.regex + times, optional, members, repeats=True)

    def _atom(self) -> _Part:
        if opening := self._take(r"\((?:\?(?::|<?[=!]|<[a-zA-Z][a-zA-Z0-9]*>)|(?!\?))"):
            return self._group(opening)
        if anchor := self._take(r"[$^]|\\[AZz]"):
            return _Part(_ANCHORS[anchor], optional=True)
        if boundary := self._take(r"\\[bB](?!\{)"):
            if not self._unicode:
                self._refuse(f"has {boundary} without (?U), whose meaning changed in Java 19")
            word = self._class_part(characters.of_escape("w", unicode=True)).regex
            after, otherwise = ("!", "=") if boundary == r"\b" else ("=", "!")
            regex = f"(?:(?<={word})(?{after}{word})|(?<!{word})(?{otherwise}{word}))"
            return _Part(regex, optional=True)
        if self._take(r"\."):
            excluded = "" if self._dot_all else characters.LINE_ENDS
            return self._class_part(~characters.of_characters(excluded))
        if self._rest[0] in "(?*+{":
            self._unknown()
        members = self._named_class()
        return self._class_part(self._range(single=True) if members is None else members)

    def _group(self, opening: str) -> _Part:
        behind = opening in ("(?<=", "(?<!")
        self._lookbehinds += behind
        inner = self._alternatives()
        self._lookbehinds -= behind
        if not self._take(r"\)"):
            self._unknown()
        if opening[-1] in "=!":
            return _Part(f"{opening}{inner.regex})", optional=True)
        return inner._replace(regex=f"(?:{inner.regex})")

    def _class_part(self, members: np.ndarray) -> _Part:
        if self._lookbehinds and (members[0x10000:].any() or members[0xD800:0xE000].any()):
            self._refuse("looks behind for characters above U+FFFF, of which Java sees half")
        return _Part(characters.as_regex(members), members=members)

    def _named_class(self) -> np.ndarray | None:
        """A class in brackets, or one such as ``\\w``, if that comes next."""
        if opening := self._take(r"\[\^?"):
            return ~self._bracketed(nests=False) if "^" in opening else self._bracketed(nests=True)
        if escape := self._take(r"\\[dhswDHSW]"):
            members = characters.of_escape(escape[1].lower(), self._unicode)
        elif escape := self._take(r"\\[pP](?:\{\w+\}|[A-Z])"):
            found = characters.of_property(escape[2:].strip("{}"), self._unicode)
            if found is None or self._any_case:
                self._refuse(f"has {escape}, which has no translation with its flags")
            members = found
        else:
            return None
        return ~members if escape[1].isupper() else members

    def _bracketed(self, nests: bool) -> np.ndarray:
        members, first = characters.of_characters(""), True
        while first or not self._take(r"\]"):
            if not nests and self._rest.startswith(("[", "&&")):
                self._refuse("negates a class of classes, whose meaning changed in Java 9")
            if self._rest.startswith("&&"):  # Only [a&&[b]] means the same in every Java.
                if first or not self._take(r"&&(?=\[)"):
                    self._unknown()
                members &= self._named_class()
                if not self._rest.startswith("]"):
                    self._unknown()
            else:
                named = self._named_class()
                members |= self._range(single=False) if named is None else named
            first = False
        return members

    def _range(self, single: bool) -> np.ndarray:
        first = last = self._character()
        if not single and self._take(r"-(?![\[\]])") and (last := self._character()) < first:
            self._refuse(f"has the backward range {first}-{last}")
        members = characters.of_ranges(first + last)
        return characters.in_either_case(members) if self._any_case else members

    def _character(self) -> str:
        if code := self._take(r"\\(?:x[0-9a-fA-F]{2}|x\{[0-9a-fA-F]+\}|u[0-9a-fA-F]{4})"):
            if 0xD800 <= (point := int(code[2:].strip("{}"), 16)) < 0xE000 or point > 0x10FFFF:
                self._refuse(f"has {code}, which is not a whole character")
            return chr(point)
        if control := self._take(r"\\[tnrfae]"):
            return _CONTROLS[control[1]]
        if not (literal := self._take(r"[^\\]|\\[^a-zA-Z0-9]")):
            self._unknown()
        return literal[-1]

    def _take(self, regex: str) -> str:
        """Consume and return what comes next, if it matches, and otherwise the empty string."""
        taken = found[0] if (found := re.match(regex, self._rest)) else ""
        self._rest = self._rest[len(taken) :]
        return taken

    def _unknown(self) -> NoReturn:
        self._refuse(f"has no translation from {self._rest} on" if self._rest else "ends too soon")

    def _refuse(self, reason: str) -> NoReturn:
        raise NotImplementedError(f"the pattern {self._pattern}, which {reason}")


def _unquoted(found: re.Match[str]) -> str:
    return found[0] if found[1] is None else "".join(rf"\x{{{ord(c):x}}}" for c in found[1])
