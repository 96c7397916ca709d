"""The errors that flintml raises, and its warnings."""

import inspect
import warnings


class FlintError(Exception):
    """Base class of flintml's errors."""


class InvalidDataError(FlintError, ValueError):
    """The input cannot be used as it is. Trying again would not help."""


class InvalidParamError(FlintError, ValueError):
    """A param or a setting has a value that is out of range, or that flintml does not support."""


class NoSummaryError(FlintError, AttributeError, RuntimeError):
    """A model was asked for a training summary. MLlib's own error for that is a RuntimeError."""


class ModelFileError(FlintError, OSError):
    """A model or an estimator could not be saved or loaded."""


class RankFailedError(FlintError):
    """A rank died, stopped answering, or lost its connection."""


class CollectiveTimeoutError(FlintError):
    """A rank waited for another for longer than it may."""


def warn(message: str) -> None:
    """Warn from the user's line, since Python shows a warning only once for each line."""
    frame = inspect.currentframe()
    level = 1
    inner = "flintml.", "pyspark.", "contextlib"
    while frame and frame.f_globals.get("__name__", "").startswith(inner):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
