"""These run with ``pytest --connect``, and never beside a classic session."""

import pytest

from tests.support.frames import frame, sample


@pytest.fixture(scope="package")
def df(spark):
    x, y = sample()
    cached = frame(spark, x, y, [0.5 + row % 3 for row in range(len(x))], sizes=[25, 35]).cache()
    yield cached
    cached.unpersist()


@pytest.fixture
def leaves_nothing(spark):
    yield
    assert spark.sql("SHOW VIEWS").collect() == []
    assert not spark.getTags()
