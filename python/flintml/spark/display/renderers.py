"""Where progress goes: a terminal's last line, a notebook's cell, or a log."""

import contextlib
import html
import os
import sys
import threading
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pyspark.sql import SparkSession

from flintml.spark.display.labels import ProgressLabel, ProgressState
from flintml.spark.runtime.job import Job

_BAR_WIDTH = 16
_FIRST_GAP_SECONDS = 10.0  # between log lines. It grows with the job's age,
_LAST_GAP_SECONDS = 60.0  # up to this.


class Renderer(ABC):
    """Draws one job's progress, again and again, and then its ending."""

    def __init__(self, label: ProgressLabel) -> None:
        self._label = label

    @abstractmethod
    def draw(self, state: ProgressState, seconds: float) -> None: ...

    def end(self, state: ProgressState, seconds: float, succeeded: bool) -> None:
        _write(f"flintml: {self._label.ending(state, seconds, succeeded)}\n")


def choose_renderer(spark: SparkSession, job: Job, mode: str) -> Renderer:
    """The renderer that suits ``spark.flintml.progress`` and where the output goes."""
    label = ProgressLabel.of(job)
    if mode != "log" and _in_notebook():
        return Notebook(label)
    at_terminal = sys.stderr is not None and sys.stderr.isatty()
    if mode == "bar" or (mode == "auto" and at_terminal and os.environ.get("TERM") != "dumb"):
        return Terminal(label, _spark_has_a_bar(spark))
    return Log(label)


class Log(Renderer):
    """Writes plain lines, less often as the job goes on."""

    _next = 0.0

    def draw(self, state: ProgressState, seconds: float) -> None:
        if seconds >= self._next:
            self._next = seconds + min(max(seconds / 2, _FIRST_GAP_SECONDS), _LAST_GAP_SECONDS)
            _write(f"flintml: {self._label.line(state, seconds)}\n")


class Terminal(Renderer):
    """Draws a bar on the terminal's last line.

    Like Spark's bar, it leaves the cursor at the start of its line, so each covers the other.
    """

    _lock = threading.Lock()
    _running: ClassVar[list["Terminal"]] = []  # The oldest has the line.

    def __init__(self, label: ProgressLabel, spark_has_a_bar: bool) -> None:
        super().__init__(label)
        self._spark_has_a_bar = spark_has_a_bar

    def draw(self, state: ProgressState, seconds: float) -> None:
        with self._lock:
            if self not in self._running:
                self._running.append(self)
            if self is not self._running[0]:
                return
            if self._spark_has_a_bar and state.phase in ("plan", "start"):
                return  # Spark's stages are running, and its bar says more of them.
            others = len(self._running) - 1
            text = self._label.line(state, seconds) + (f" (+{others} more)" if others else "")
            room = _columns() - 1  # A line that wrapped could not be drawn over.
            cells = min(_BAR_WIDTH, room - len(text) - 3)
            if cells >= 5:
                text = f"[{_bar(self._label.share(state), seconds, cells)}] {text}"
            _write(f"\r{text[:room]:<{room}}\r")

    def end(self, state: ProgressState, seconds: float, succeeded: bool) -> None:
        with self._lock:
            self._running.remove(self)
            _write(f"\r{'':<{_columns() - 1}}\r")
            super().end(state, seconds, succeeded)


class Notebook(Renderer):
    """Updates one output of a notebook's cell in place, which needs no widgets."""

    _handle: Any = None
    _shown = ""

    def draw(self, state: ProgressState, seconds: float) -> None:
        self._show(self._label.line(state, seconds), self._label.share(state))

    def end(self, state: ProgressState, seconds: float, succeeded: bool) -> None:
        share = 1.0 if succeeded else self._label.share(state) or 0.0
        self._show(self._label.ending(state, seconds, succeeded), share)

    def _show(self, text: str, share: float | None) -> None:
        from IPython.display import display

        if text == self._shown:
            return
        value = "" if share is None else f' value="{share:.3f}"'
        bar = f'<progress max="1"{value} style="vertical-align:middle"></progress>'
        data = {"text/html": f"<div>{bar} {html.escape(text)}</div>", "text/plain": text}
        if self._shown:
            display(data, raw=True, display_id=self._handle.display_id, update=True)
        else:
            self._handle = display(data, raw=True, display_id=True)
        self._shown = text


def _bar(share: float | None, seconds: float, cells: int) -> str:
    if share is not None:
        return ("=" * round(share * cells)).ljust(cells)
    swing = cells - 3
    return (" " * abs(int(4 * seconds) % (2 * swing) - swing) + "<=>").ljust(cells)


def _write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def _columns() -> int:
    with contextlib.suppress(OSError, ValueError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 80


def _in_notebook() -> bool:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)
    return hasattr(get_shell(), "kernel")


def _spark_has_a_bar(spark: SparkSession) -> bool:
    with contextlib.suppress(Exception):  # Connect has no context, and a session may have stopped.
        return spark.sparkContext.getConf().get("spark.ui.showConsoleProgress") == "true"
    return False
