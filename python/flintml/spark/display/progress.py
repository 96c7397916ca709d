"""Shows a job's progress, once it has run for a few seconds."""

import contextlib
import dataclasses
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from pyspark.sql import SparkSession

from flintml.comm import liveness
from flintml.comm.control.coordinator import Coordinator
from flintml.spark.conf import Conf
from flintml.spark.display.labels import ProgressState
from flintml.spark.display.renderers import Renderer, choose_renderer
from flintml.spark.runtime.job import Job

SILENT_SECONDS = 2.0
REFRESH_SECONDS = 0.25

_PHASES = "load", "meet", "join", "features", "solve", "leave"


_current: ContextVar["_ProgressDisplay | None"] = ContextVar("display", default=None)


def log(conf: Conf, line: str) -> None:
    """Print a line, if ``verbose`` is set."""
    if conf.verbose:
        print(f"flintml: {line}", file=sys.stderr)


@contextlib.contextmanager
def watching(spark: SparkSession, job: Job, conf: Conf) -> Iterator[None]:
    """Show progress during all of a job's attempts. Until then, it costs one sleeping thread.

    Within the block, further jobs of the same name share the display.
    """
    shown = (outer := _current.get()) is not None and outer.name == job.name
    if shown or conf.progress == "off" or (conf.progress == "auto" and conf.verbose):
        yield
        return
    display = _ProgressDisplay(spark, job, conf.progress)
    token = _current.set(display)
    succeeded = False
    try:
        yield
        succeeded = True
    finally:
        _current.reset(token)
        display.end(succeeded)


def planning() -> None:
    """Note that an attempt begins."""
    _look_at(ProgressState)


def follow(coordinator: Coordinator) -> None:
    """Take the progress from this coordinator, whose ranks are about to start."""
    _look_at(lambda: _state_of(coordinator))


def out_of_sight(ranks: int) -> None:
    """Note that ranks start with their coordinator on rank 0, where the driver cannot see it."""
    _look_at(lambda: ProgressState("run", ranks))


def on_driver(phase: str) -> None:
    """Note that this thread begins a phase of the job itself."""
    compilations = liveness.current.get().compilations
    _look_at(lambda: ProgressState(phase, compiling=bool(compilations)))


def _look_at(source: Callable[[], ProgressState]) -> None:
    if display := _current.get():
        display.source = source


def _state_of(coordinator: Coordinator) -> ProgressState:
    # Without its lock, which a thread may hold while it sends to a frozen rank.
    ranks = list(coordinator.ranks.copy().values())
    size = coordinator.size
    if not ranks:
        return ProgressState("start", size)
    loaded = sum(rank.phase != "load" for rank in ranks)
    phase = "load" if loaded < size else min((rank.phase for rank in ranks), key=_PHASES.index)
    reached = next((rank.reached for rank in ranks if rank.reached), ())
    compiling = any(rank.compiling for rank in ranks if rank.present)
    return dataclasses.replace(ProgressState(phase, size, loaded, *reached), compiling=compiling)


class _ProgressDisplay:
    def __init__(self, spark: SparkSession, job: Job, mode: str) -> None:
        self.name = job.name
        self.source: Callable[[], ProgressState] = ProgressState
        self._started = time.monotonic()
        self._ended = threading.Event()
        self._drawing = threading.Lock()
        self._renderer: Renderer | None = None
        arguments = spark, job, mode
        threading.Thread(
            target=self._run, args=arguments, name="flintml-progress", daemon=True
        ).start()

    def end(self, succeeded: bool) -> None:
        self._ended.set()
        with self._drawing, contextlib.suppress(OSError, ValueError):  # The stream may be closed.
            if self._renderer is not None:
                self._renderer.end(self.source(), time.monotonic() - self._started, succeeded)

    def _run(self, spark: SparkSession, job: Job, mode: str) -> None:
        if self._ended.wait(SILENT_SECONDS):
            return
        with contextlib.suppress(OSError, ValueError):
            renderer = choose_renderer(spark, job, mode)
            while not self._ended.is_set():
                with self._drawing:
                    if not self._ended.is_set():
                        self._renderer = renderer
                        renderer.draw(self.source(), time.monotonic() - self._started)
                self._ended.wait(REFRESH_SECONDS)
