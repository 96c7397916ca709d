"""How many ranks a job gets, and what each gets of its executor."""

import math

from pyspark.sql import DataFrame

from flintml.errors import warn
from flintml.spark.resources.memory import Executor, RankMemory

# Less than this is not worth a rank of its own, and more than that is worth a shuffle.
_SMALL_SHARE_BYTES = 8 << 20
_LARGE_SHARE_BYTES = 128 << 20
# This much is worth a slot that the cluster must first get.
_GROWTH_SHARE_BYTES = 32 << 20


def slots_to_ask_for(size: int, present: int, potential: int) -> int:
    """Under dynamic allocation, the cluster grows only as far as the data deserves."""
    return max(present, min(math.ceil(size / _GROWTH_SHARE_BYTES), potential), 1)


def known_size(df: DataFrame) -> int | None:
    """The frame's bytes, if it is cached and loaded.

    Spark's other estimates can be wrong by any factor, and too few ranks run out of memory.
    """
    caches = df.sparkSession._jsparkSession.sharedState().cacheManager()
    cached = caches.lookupCachedData(df._jdf)
    if cached.isEmpty():
        return None
    builder = cached.get().cachedRepresentation().cacheBuilder()
    loaded = builder.isCachedColumnBuffersLoaded()
    return int(str(cached.get().cachedRepresentation().stats().sizeInBytes())) if loaded else None


def choose_ranks(
    requested: int | None, slots: int, partitions: int, size: int | None, unit: str = "slot"
) -> int:
    if requested is not None:
        if requested > slots:
            warn(
                f"num_workers={requested}, but each rank needs a {unit} and {slots} can be had. "
                f"Using {slots}."
            )
        return min(requested, slots)
    if size is None:  # Spark sizes partitions by their data, so their count is the best guide.
        return min(partitions, slots)
    if partitions > slots:
        return min(slots, max(1, math.ceil(size / _SMALL_SHARE_BYTES)))
    return min(slots, max(partitions, size // _LARGE_SHARE_BYTES))


def seats_with_room(seats: int, executor: Executor, executors: int, per_rank: int | None) -> int:
    """Where memory is tight, only the executors that are there count: a cluster would not grow
    for so few tasks, but crowd them together."""
    each = executor.fewer_seats(per_rank)
    return seats if each is None else min(seats, each * executors)


def share_gpu_executor(
    executor: Executor, sharers: int, cores: int, per_rank: int | None
) -> RankMemory:
    """An executor has a rank only for each GPU, so these divide all its cores for host work."""
    return RankMemory(executor, sharers, per_rank, max(cores // sharers, 1), on_gpu=True)


def share_executor(
    ranks: int, executor: Executor, executors: int, seats_each: int, per_rank: int | None
) -> RankMemory:
    """Ranks that get ``threads`` must be spread evenly. Others may lie as Spark puts them."""
    each = executor.fewer_seats(per_rank)
    if each is not None and executor.cores:
        sharers = max(each, math.ceil(ranks / executors))
        if sharers < seats_each:
            return RankMemory(executor, min(sharers, ranks), per_rank, executor.cores // sharers)
    return RankMemory(executor, min(seats_each, ranks), per_rank)
