"""What a job shows while it runs. Most of these run ranks on threads."""

import contextlib
import fcntl
import json
import os
import pty
import struct
import sys
import termios
import threading
import time
from types import SimpleNamespace

import numba.extending
import numpy as np
import pytest

from flintml.comm import liveness
from flintml.comm.control.config import GroupConfig
from flintml.comm.control.coordinator import Coordinator
from flintml.compute.cpu.jit import report_compiling
from flintml.regression import LinearRegression
from flintml.solvers.kmeans import KMeansSettings
from flintml.solvers.tuning.plan import TuningSettings
from flintml.spark.conf import Conf, parse_conf
from flintml.spark.display import progress, renderers
from flintml.spark.display.labels import ProgressLabel, ProgressState
from flintml.spark.display.progress import watching
from flintml.spark.runtime.job import Job, in_memory_job
from tests.comm.attempts import HOST, TIMEOUT, run
from tests.support.frames import frame, sample

JOB = Job(KMeansSettings(k=2, max_iter=20), print, name="KMeans")
SOLVING = ProgressState("solve", 2, 2, 5, 0.125)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(progress, "SILENT_SECONDS", 0)
    monkeypatch.setattr(progress, "REFRESH_SECONDS", 0.01)


@contextlib.contextmanager
def terminal(columns=80):
    """Makes stderr a real one, and gives a function that returns all that it has been sent."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    os.set_blocking(ours, False)
    received = bytearray()

    def read(until=""):
        limit = time.monotonic() + TIMEOUT
        while True:
            with contextlib.suppress(BlockingIOError):
                while True:
                    received.extend(os.read(ours, 1 << 16))
            if until in received.decode():
                return received.decode()
            assert time.monotonic() < limit, received
            time.sleep(0.005)

    with (
        open(theirs, "w") as stream,
        contextlib.redirect_stderr(stream),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("TERM", "xterm")
        yield read
    os.close(ours)


def on_screen(sent):
    lines = []
    for line in sent.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return lines


def test_a_bar_follows_the_ranks_from_loading_to_the_loss(eager):
    config = GroupConfig(heartbeat=60, timeout=60, report_progress=False)

    def work(session, task):
        if task == 1:
            read("load, 1/2 ranks done")
        with session.join(session.meet(1, 4)) as comm:
            session.progress(5, 0.125)
            if task == 0:
                read("[====            ] KMeans 0:0")
                read("solve, iteration 5/20, loss 0.125")
            comm.allreduce(np.array(1))

    with terminal() as read, contextlib.closing(Coordinator(HOST, 2, config)) as coordinator:
        with watching(None, JOB, Conf()):
            read(" plan")
            progress.follow(coordinator)
            assert run(coordinator, work) == [None, None]
        ending, cursor = on_screen(read("\n"))
    assert ending.startswith("flintml: KMeans finished in 0:0") and cursor == ""
    assert ending.endswith(", iteration 5, loss 0.125")


def test_the_line_says_when_a_rank_or_the_driver_compiles(eager):
    def compile_until(shown):
        def waits(x):
            raise NotImplementedError

        @numba.extending.overload(waits)
        def _(x):
            read(shown)
            return lambda x: x

        report_compiling()
        numba.njit(lambda x: waits(x))(1)

    def work(session, task):
        with session.join(session.meet(1, 4)):
            token = liveness.current.set(session.liveness)
            compile_until("solve, compiling kernels")
            liveness.current.reset(token)

    config = GroupConfig(heartbeat=60, timeout=60, report_progress=False)
    with terminal() as read, contextlib.closing(Coordinator(HOST, 1, config)) as coordinator:
        with watching(None, JOB, Conf()):
            with watching(None, JOB, Conf()):
                progress.follow(coordinator)
                assert run(coordinator, work) == [None]
            progress.on_driver("layout")
            compile_until("layout, compiling kernels")
            assert not liveness.current.get().compilations
        assert read("\n").count("finished") == 1


def test_an_error_finds_a_clean_line(eager):
    with terminal() as read:
        with contextlib.suppress(KeyboardInterrupt), watching(None, JOB, Conf()):
            progress.out_of_sight(3)
            read("run on 3 rank(s), which cannot report iterations")
            raise KeyboardInterrupt
        print("Traceback", file=sys.stderr, flush=True)
        ending, *rest = on_screen(read("Traceback\r\n"))
    assert ending.startswith("flintml: KMeans stopped after") and rest == ["Traceback", ""]


def test_concurrent_fits_share_one_line_and_yield_it_to_sparks_bar():
    first, second = (renderers.Terminal(ProgressLabel(name), spark_has_a_bar=True) for name in "AB")
    with terminal(40) as read:
        first.draw(ProgressState("start", 2), 3)
        second.draw(SOLVING, 2)
        print("\r[Stage 1:>      (0 + 2) / 2]\r", end="", file=sys.stderr, flush=True)
        assert "".join(read("Stage").split("\r")) == "[Stage 1:>      (0 + 2) / 2]"
        first.draw(ProgressState("meet", 2), 4)
        assert on_screen(read("more)"))[0].endswith("] A 0:04 meet (+1 more)")
        first.end(ProgressState(), 3725, True)
        second.draw(ProgressState("solve", 2, 2, 123456, 0.123456), 5)
        shown = on_screen(read("123456"))
        second.end(ProgressState(), 6, True)
    assert shown == ["flintml: A finished in 1:02:05", "B 0:05 solve, iteration 123456, loss 0."]


def test_log_lines_are_plain_and_thin_out(capsys):
    renderer = renderers.choose_renderer(None, JOB, "auto")
    for quarters in range(8, 4 * 3600):
        renderer.draw(SOLVING, quarters / 4)
    lines = capsys.readouterr().err.split("\n")
    assert lines[0] == "flintml: KMeans 0:02 solve, iteration 5/20, loss 0.125"
    assert "0:12" in lines[1] and 60 < len(lines) < 70


def test_what_is_no_loss_is_not_called_one():
    grid = ProgressLabel.of(
        Job(TuningSettings((), (None,) * 4, None, 3, True), print, name="Tuning", measure="metric")
    )
    assert grid.line(SOLVING, 3) == "Tuning 0:03 solve, fit 5/12, metric 0.125"
    label = ProgressLabel.of(in_memory_job("Job", None, print))
    assert label.line(ProgressState("solve", 2, 2, 3, 0.75), 61) == "Job 1:01 solve, 75%"
    assert label.share(ProgressState("solve", 2, 2, 3, 0.75)) == 0.75


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "\r["),
        ({"progress": "log"}, "flintml: KMeans 0:00 plan"),
        ({"progress": "False"}, None),
        ({"verbose": "true"}, None),
        ({"verbose": "true", "progress": "bar"}, "\r["),
    ],
)
def test_the_setting_chooses(eager, settings, expected):
    conf = parse_conf({f"spark.flintml.{key}": value for key, value in settings.items()})
    with terminal() as read, watching(None, JOB, conf):
        time.sleep(0 if expected else 0.1)
        assert read(expected).startswith(expected) if expected else read() == ""


def test_a_short_job_is_silent_and_leaves_no_thread(capsys):
    before = set(threading.enumerate())
    with watching(None, JOB, Conf()):
        (thread,) = [t for t in set(threading.enumerate()) - before if "progress" in t.name]
    thread.join(1)
    assert not thread.is_alive() and capsys.readouterr().err == ""


def test_a_closed_stream_does_not_end_a_job(eager, tmp_path):
    with open(tmp_path / "log", "w") as stream, contextlib.redirect_stderr(stream):  # noqa: SIM117
        with watching(None, JOB, Conf()):
            while not (tmp_path / "log").read_text():
                time.sleep(0.01)
            stream.close()


@pytest.mark.parametrize(
    "rendezvous", ["driver", pytest.param("allGather", marks=pytest.mark.slow)]
)
def test_a_real_fit_shows_its_progress_and_reports_its_curve(
    spark, set_conf, eager, capsys, rendezvous
):
    set_conf("spark.flintml.progress", "bar")
    set_conf("spark.flintml.rendezvous", rendezvous)
    estimator = LinearRegression(loss="huber", num_workers=2)
    report = estimator.fit(frame(spark, *sample())).fit_report
    *drawn, ending = capsys.readouterr().err.split("\r")
    reached = f", iteration {report.iterations}, loss {report.objective:.6g}\n"
    assert ending.startswith("flintml: LinearRegression finished in ")
    assert ending.endswith(reached) if rendezvous == "driver" else "2 rank(s)" in drawn[-3]
    assert report.curve[-1] == [report.iterations, pytest.approx(report.objective)]
    assert report._repr_html_().count("<svg") == 2


def test_a_notebook_has_one_output_that_is_updated(monkeypatch):
    display, sent = pytest.importorskip("IPython.display"), []
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=None))
    handle = SimpleNamespace(display_id="7")
    monkeypatch.setattr(display, "display", lambda data, **how: sent.append((data, how)) or handle)
    renderer = renderers.choose_renderer(None, JOB, "auto")
    for state in (ProgressState(), SOLVING, SOLVING):
        renderer.draw(state, 3)
    renderer.end(SOLVING, 4, True)
    assert [how["display_id"] for _, how in sent] == [True, "7", "7"]
    assert 'value="0.250"' in sent[1][0]["text/html"] and "finished" in sent[2][0]["text/plain"]


@pytest.mark.slow
def test_in_a_real_kernel_the_bar_lands_in_the_fits_cell():
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    cells = [
        "import time\nfrom flintml.spark.conf import Conf\n"
        "from flintml.spark.display.progress import watching\n"
        "from flintml.spark.runtime.job import Job",
        "with watching(None, Job(None, print, name='KMeans'), Conf()):\n    time.sleep(4)",
        "pass",
    ]
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(book)
    (output,) = book.cells[1].outputs
    assert "KMeans finished in 0:04" in output.data["text/html"], json.dumps(output)
    assert book.cells[2].outputs == []
