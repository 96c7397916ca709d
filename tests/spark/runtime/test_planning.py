"""How many ranks a job gets, and that any lineage can feed them."""

import contextlib

import pytest
from pyspark.sql import functions as F

from flintml.errors import InvalidParamError
from flintml.regression import LinearRegression
from flintml.spark.classic.partitioning import Source
from flintml.spark.conf import Conf, parse_conf
from flintml.spark.data.columns import select_inputs
from flintml.spark.runtime.planning import choose_ranks
from tests.support.frames import frame, sample
from tests.support.jobs import count_rows, gather_rows, run

MB = 1 << 20


@pytest.mark.parametrize(
    ("slots", "partitions", "size", "ranks"),
    [
        (8, 200, None, 8),
        (8, 3, None, 3),
        (8, 200, 1 * MB, 1),
        (8, 200, 500 * MB, 8),
        (8, 1, 512 * MB, 4),
    ],
)
def test_ranks_follow_the_slots_and_the_data(slots, partitions, size, ranks):
    assert choose_ranks(None, slots, partitions, size) == ranks


def test_more_workers_than_slots_is_a_warning(spark):
    with pytest.warns(UserWarning, match="num_workers=5.* Using 4"):
        assert run(frame(spark, *sample()), count_rows, num_workers=5)[1].ranks == 4


LINEAGES = {
    "union": lambda df: df.where("id < 30").union(df.where("id >= 30")),
    "shuffle": lambda df: df.repartition(9),
    "union of shuffles": lambda df: (
        df.where("id < 30").repartition(3).union(df.where("id >= 30").distinct())
    ),
    "cache over a shuffle": lambda df: df.repartition(9).cache(),
    "broadcast join": lambda df: df.join(F.broadcast(df), "id").coalesce(2),
    "cross join": lambda df: df.crossJoin(
        df.select(F.col("id").alias("b")).where("b = 0").hint("shuffle_replicate_nl")
    ),
    "barrier": lambda df: (
        df.coalesce(2).repartition(2).mapInArrow(lambda batches: batches, df.schema, barrier=True)
    ),
}


@pytest.mark.parametrize("adaptive", ["true", "false"])
@pytest.mark.parametrize("lineage", LINEAGES)
def test_any_lineage_feeds_the_ranks(spark, set_conf, route, lineage, adaptive):
    set_conf("spark.sql.adaptive.enabled", adaptive)
    df = LINEAGES[lineage](spark.range(0, 100, 1, 3))
    rows, _ = run(df, gather_rows, ["id"], "id")
    df.unpersist()
    assert sorted(rows[:, 0]) == list(range(100))


@pytest.mark.parametrize("ranks", [2, 4], ids=["stored", "streamed"])
def test_scattered_blocks_prefer_no_place(spark, ranks):
    df = spark.range(0, 100, 1, 3).repartition(4).cache()
    df.count()
    context = spark.sparkContext._jsc.sc()
    with contextlib.closing(Source(select_inputs(df, ["id"], None, None))) as source:
        if ranks == 2:
            source.store()
        near = source.blocks(ranks, 4)
        scattered = source.scatter(near)
        assert context.getPreferredLocs(near._jrdd.rdd(), 0).nonEmpty()
        assert context.getPreferredLocs(scattered._jrdd.rdd(), 0).isEmpty()
        assert scattered.barrier().mapPartitions(list).count() == near.count() > 0
    df.unpersist()


def test_settings_are_read_in_sparks_spelling():
    settings = {"timeout": "2min", "heartbeatTimeout": "500ms", "float32Inputs": "TRUE"}
    parsed = parse_conf({f"spark.flintml.{name}": text for name, text in settings.items()})
    assert parsed == Conf(timeout=120, heartbeat_timeout=0.5, float32_inputs=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [("timeout", "0s"), ("timeout", "5 weeks"), ("maxAttempts", "-1"), ("verbose", "1"), ("x", "")],
)
def test_a_bad_setting_is_named(name, text):
    with pytest.raises(InvalidParamError, match=f"spark.flintml.{name} "):
        parse_conf({f"spark.flintml.{name}": text})


def test_a_param_overrides_the_sessions_setting(spark, set_conf, capsys):
    df = frame(spark, *sample())
    set_conf("spark.flintml.numWorkers", "3")
    set_conf("spark.flintml.verbose", "true")
    assert LinearRegression().fit(df).fit_report.ranks == 3
    assert "go to 3 rank(s)" in capsys.readouterr().err
    assert LinearRegression(num_workers=2, verbose=False).fit(df).fit_report.ranks == 2
    assert "flintml" not in capsys.readouterr().err


def test_cached_rows_reach_fewer_ranks_without_a_stored_copy(spark, monkeypatch):
    df = frame(spark, *sample()).repartition(9).cache()
    rows = df.count()
    monkeypatch.setattr(Source, "_keep", lambda *_: pytest.fail("the rows were stored"))
    assert run(df, count_rows)[1].rows_per_rank == [rows]
    df.unpersist()
