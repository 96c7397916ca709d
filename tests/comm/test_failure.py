import dataclasses
import json
import sys

import pytest

from flintml.comm import wire
from flintml.comm.base import AbortedError
from flintml.comm.failure import Failure
from flintml.errors import FlintError, InvalidDataError, RankFailedError


class NeedsTwoError(LookupError):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def round_trip(error):
    try:
        raise error
    except BaseException as caught:
        text = json.dumps(dataclasses.asdict(Failure.of(caught)))
    assert len(text) < wire.MAX_MESSAGE_BYTES
    return Failure(**json.loads(text))


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [
        (InvalidDataError("a NaN"), InvalidDataError, "a NaN"),
        (MemoryError(), MemoryError, "MemoryError"),
        (NeedsTwoError(1, 2), LookupError, "1 and 2"),
        (Exception("plain"), FlintError, "builtins:Exception: plain"),
        (SystemExit(3), FlintError, "builtins:SystemExit: 3"),
    ],
)
def test_an_error_keeps_its_nearest_type_its_text_and_its_trace(error, kind, text):
    rebuilt = round_trip(error).rebuild("rank 7")
    assert type(rebuilt) is kind
    assert str(rebuilt) == f"{text} [rank 7]"
    assert "in round_trip" in str(rebuilt.__cause__)


def test_only_an_abort_is_a_secondary_error():
    assert round_trip(AbortedError("elsewhere")).secondary
    assert not round_trip(RankFailedError("here")).secondary


def test_a_huge_error_fits_in_a_message():
    failure = round_trip(ValueError("\N{GRINNING FACE}" * wire.MAX_MESSAGE_BYTES))
    assert type(failure.rebuild("rank 0")) is ValueError


def test_rebuilding_imports_nothing_and_calls_only_exceptions(capsys):
    lineage = ["this:Error", "builtins:print", "builtins:str", "builtins:OSError"]
    assert type(Failure(lineage, "text", "", secondary=False).rebuild("rank 0")) is OSError
    assert "this" not in sys.modules
    assert not capsys.readouterr().out
