from concurrent.futures import ThreadPoolExecutor

import pytest

from flintml.errors import RankFailedError
from flintml.spark.worker.meeting_point import MeetingPoint

RANK_0 = "127.0.0.1", 1


def start(size, arrival=30):
    return MeetingPoint(size, arrival, 30, 30, None, "ab" * 32).start("127.0.0.1")


def meet(point, task):
    with point.visit() as visit:
        return visit.meet(task, None if task else RANK_0)


def test_all_learn_rank_0s_address():
    point = start(3)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda task: meet(point, task), range(3))) == [RANK_0] * 3


def test_those_that_came_are_counted_if_others_do_not():
    with pytest.raises(RankFailedError, match="Only 1 ranks"):
        meet(start(2, arrival=0.2), 1)


@pytest.mark.parametrize("has_met", [True, False])
def test_a_rerun_task_gets_the_root_cause(has_met):
    def fail():
        with point.visit() as visit:
            if has_met:
                visit.meet(0, RANK_0)
            raise OverflowError("the cause")

    point = start(1 if has_met else 2)
    for attempt in (fail, lambda: meet(point, 0)):
        with pytest.raises(OverflowError, match="the cause"):
            attempt()
