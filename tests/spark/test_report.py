"""The report's curve and timelines, and their drawing."""

import contextlib
import dataclasses
import json
import math
import re
import time
from xml.etree import ElementTree

import numpy as np
import pytest

from flintml.comm.control.config import GroupConfig
from flintml.comm.control.coordinator import Coordinator
from flintml.comm.control.watchdog import RankState
from flintml.comm.stats import Curve
from flintml.spark.report import FitReport
from tests.comm.attempts import HOST, run


def report_of(ranks, has_loss=True):
    return FitReport.of_ranks(ranks, {}, 1.0, has_loss, device="cpu", route="jar", attempts=1)


def made_up(size, straggler, losses=(3.0, 2.0)):
    ranks = []
    for task in range(size):
        seconds = {"load": 1 + task / 7777, "meet": 0.3333, "join": 0.1111, "solve": 99.123456}
        waited = 1 / 3 if task == straggler else 88.7654321
        ranks.append(RankState(task, f"<host {task}>", rows=10**6, seconds=seconds, waited=waited))
    ranks[0].curve = list(enumerate(losses))
    return report_of(ranks)


def texts(report):
    """Parsing it as XML also shows that it is well formed."""
    return list(ElementTree.fromstring(report._repr_html_().replace("<br>", "<br/>")).itertext())


def test_waiting_is_told_from_work():
    def work(session, task):
        roster = session.meet(int(task > 0), 4)
        if task > 0:
            with session.join(roster) as comm:
                for iteration in (1, 2):
                    time.sleep(0.25 * (task == 2))
                    comm.allreduce(np.array(1))
                    session.progress(iteration, 1 / iteration)

    with contextlib.closing(Coordinator(HOST, 3, GroupConfig())) as coordinator:
        assert run(coordinator, work) == [None] * 3
    ranks = [coordinator.ranks[task] for task in range(3)]
    report = report_of(ranks)
    empty, quick, slow = report.timeline["waited"]
    assert empty == 0 and slow < quick - 0.2 and quick <= report.timeline["solve"][1]
    assert min(report.timeline["start"]) == 0 < max(report.timeline["start"])
    assert texts(report)[-1].startswith(f"Rank 2 on {HOST} worked longest")
    assert report.curve == [[1, 1.0], [2, 0.5]]
    assert report_of(ranks, has_loss=False).curve == []


def test_a_curve_keeps_its_ends_and_an_even_sample_of_the_last_solve():
    curve = Curve()
    curve.add(50, 7.0)
    for iteration in range(1, 10_001):
        curve.add(iteration, 1 / iteration)
    curve.add(10_001, math.nan)
    *even, last = curve.points()
    assert even[0] == (1, 1.0) and last == (10_000, 1e-4) and 64 <= len(even) < 128
    assert len(set(np.diff([iteration for iteration, _ in even]))) == 1


@pytest.mark.parametrize("size", [2, 40, 500])
def test_the_straggler_is_named_among_any_number_of_ranks(size):
    report = made_up(size, straggler=size // 3, losses=[1 / n for n in range(1, 129)])
    found, page = texts(report), report._repr_html_()
    assert f"rank {size // 3}" in found and f"on <host {size // 3}> worked" in found[-1]
    assert max(map(int, re.findall(r'viewBox="0 0 \d+ (\d+)', page))) < 400
    saved = json.dumps({"fitReport": dataclasses.asdict(report)}, indent=1)
    assert FitReport(**json.loads(saved)["fitReport"]) == report
    assert len(saved) < 7000 + 85 * size and len(page) < 100_000


@pytest.mark.parametrize("losses", [(), (1.0,), (0.0, 0.0), (-1.0, -2.0), (1e308, -1e308)], ids=str)
def test_any_curve_can_be_drawn(losses):
    page = made_up(1, 0, losses)._repr_html_()
    assert page.count("<svg") == 1 + (len(losses) > 1) and not re.search("nan|inf", page)


def test_a_report_from_an_older_file_shows_its_text():
    old = FitReport("cpu", "jar", 1, [5], [], 1, {"total": 1.0}, device_reason="<b> & so on")
    assert texts(old) == str(old).splitlines()
