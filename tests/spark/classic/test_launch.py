"""How a stage's errors reach the caller."""

import pytest
from pyspark import RDD

from flintml.clustering import KMeans
from tests.support.frames import frame, sample


@pytest.mark.classic
def test_ctrl_c_is_raised_even_if_pysparks_clean_up_then_fails(spark, monkeypatch):
    def interrupted(rdd):
        try:
            raise KeyboardInterrupt
        finally:
            raise ConnectionError("Answer from Java side is empty")

    df = frame(spark, *sample())
    monkeypatch.setattr(RDD, "collect", interrupted)
    with pytest.raises(KeyboardInterrupt):
        KMeans(num_workers=1).fit(df)
