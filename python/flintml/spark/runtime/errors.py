"""Reads the cause of a failure out of Spark's error."""

import base64
import dataclasses
import json
import re

from flintml.comm.control.client import UNREACHABLE
from flintml.comm.failure import Failure
from flintml.errors import FlintError, RankFailedError
from flintml.spark.runtime.version_check import MISMATCH

_LOST = re.compile(
    r"ExecutorLostFailure|FetchFailed|Python worker exited unexpectedly|PYTHON_WORKER_EXITED"
    r"|Checkpoint block \S+ not found|SPARK-24819|TaskKilled|TaskResultLost"
)
_WRAPPED = re.compile(r"<flintml:([\w+/=]+)>")
_INNER_ERROR = re.compile(r"\nCaused by: |finished unsuccessfully\.\n|failure: Lost task .*?\): ")
_PYTHON_TRACEBACK = "Traceback (most recent call last):"
_UPSTREAM = "A Spark task failed:"


class UnreachableError(FlintError):
    """A rank could not call the coordinator."""


def wrap_for_spark(error: Exception) -> FlintError:
    """An error whose text, which is all that Spark keeps, holds the original with its type."""
    packed = base64.b64encode(json.dumps(dataclasses.asdict(Failure.of(error))).encode()).decode()
    return FlintError(f"{str(error).partition(chr(10))[0]} <flintml:{packed}>")


def explain_spark_error(error: Exception) -> Exception:
    """Our own error for a failure that we know. Any other, such as a UDF's, keeps its type."""
    text = str(error)
    explained: Exception
    if wrapped := _WRAPPED.search(text):
        return Failure(**json.loads(base64.b64decode(wrapped[1]))).rebuild()
    if unreachable := re.search(f"FlintError: ({UNREACHABLE}.*)", text):
        explained = UnreachableError(unreachable[1])
    elif mismatch := re.search(f"ImportError: ({MISMATCH}.*)", text):
        explained = FlintError(mismatch[1])
    elif "No module named 'flintml'" in text:
        explained = FlintError(
            "The executors' Python cannot import flintml. Install it there, or point "
            "PYSPARK_PYTHON at a Python that has it."
        )
    elif lost := _LOST.search(text):
        task = re.search(r"ResultTask\(\d+, (\d+)\)", text)
        what = f"rank {task[1]}" if task else "an executor or a Python worker"
        explained = RankFailedError(f"Spark lost {what}: {text[lost.start() :].splitlines()[0]}")
    else:
        return _with_cause_first(error, text)
    explained.__cause__ = error
    return explained


def _with_cause_first(error: Exception, text: str) -> Exception:
    """Open a failed task's error with its root cause, which Spark buries under the stage's."""
    if text.startswith(_UPSTREAM) or not (cause := _root_cause(text)):
        return error
    message = f"{_UPSTREAM} {cause}\n\n{text}"
    kind = type(error)
    # A subclass, since these errors make their text anew from Java's, and scripts catch them.
    members = {"__str__": lambda _: message, "__module__": kind.__module__}
    error.__class__ = type(kind.__name__, (kind,), members)
    return error


def _root_cause(text: str) -> str | None:
    if _PYTHON_TRACEBACK in text:
        raised = re.search(r"\n(\S.*)", text.rpartition(_PYTHON_TRACEBACK)[2])
        return raised and raised[1]
    *outer, innermost = _INNER_ERROR.split(text)
    message = re.split(r"\n(?:\s+at |\s+\.\.\. |==|\n)", innermost)[0]
    return " ".join(message.split()) if outer else None
