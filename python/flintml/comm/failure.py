"""An exception as plain data, so that it reaches the driver with its type and without pickle."""

import contextlib
import sys
import traceback
from dataclasses import dataclass

from flintml.comm.base import AbortedError
from flintml.errors import FlintError

_MAX_TEXT = 20_000


class RankTraceback(Exception):
    """Shows where a rank raised, as the ``__cause__`` of the driver's error."""


@dataclass(frozen=True)
class Failure:
    """An exception as data that JSON can carry, from which it can be rebuilt."""

    lineage: list[str]  # "module:name" of the exception's class, then of its bases
    message: str
    trace: str
    secondary: bool  # whether it only follows from a failure elsewhere

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(
            lineage=[f"{base.__module__}:{base.__name__}" for base in type(error).__mro__],
            message=(str(error) or type(error).__name__)[:_MAX_TEXT],
            trace="".join(traceback.format_exception(error))[-_MAX_TEXT:],
            secondary=isinstance(error, AbortedError),
        )

    def rebuild(self, origin: str = "") -> Exception:
        """The same error, or its nearest base that this process has already imported."""
        message = f"{self.message} [{origin}]" if origin else self.message
        error: Exception = FlintError(f"{self.lineage[0]}: {message}")
        for name in self.lineage:
            module, _, attribute = name.partition(":")
            kind = getattr(sys.modules.get(module), attribute, None)
            if isinstance(kind, type) and issubclass(kind, Exception) and kind is not Exception:
                with contextlib.suppress(Exception):  # Some classes take more than a message.
                    error = kind(message)
                    break
        error.__cause__ = RankTraceback(f"{origin}\n{self.trace}")
        return error
