"""The time limit on a wait."""

import time
from collections.abc import Callable

from flintml.errors import CollectiveTimeoutError

TICK_SECONDS = 0.5


class Deadline:
    """Ends a wait when its time is up, or sooner if ``interrupt`` raises.

    Time counts only while this process runs, so its own pause is never blamed on a peer.
    """

    def __init__(
        self,
        seconds: float,
        doing: str | Callable[[], str],
        interrupt: Callable[[], None] = lambda: None,
    ) -> None:
        self._seconds = seconds
        self._doing = doing
        self._interrupt = interrupt
        self._waited = 0.0
        self._last_tick = time.monotonic()

    def tick(self) -> float:
        """Raise if the wait must end. Otherwise return how long to sleep before asking again."""
        self._interrupt()
        now = time.monotonic()
        self._waited += min(now - self._last_tick, 2 * TICK_SECONDS)
        self._last_tick = now
        if self._waited >= self._seconds:
            doing = self._doing() if callable(self._doing) else self._doing
            raise CollectiveTimeoutError(f"Waited {self._waited:.1f} s {doing}.")
        return min(TICK_SECONDS, self._seconds - self._waited)
