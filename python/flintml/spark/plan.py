"""How many ranks a job gets."""

import math
import time
import warnings

from pyspark import SparkContext
from pyspark.sql import DataFrame

from flintml.errors import FlintError

# Less than this is not worth a rank of its own, and more than that is worth a shuffle.
_SMALL_SHARE_BYTES = 8 << 20
_LARGE_SHARE_BYTES = 128 << 20


def count_slots(sc: SparkContext, patience: float) -> int:
    """How many tasks the executors can run at once, however busy they are now."""
    dynamic = sc.getConf().get("spark.dynamicAllocation.enabled", "false") or ""
    if dynamic.strip().lower() == "true":
        raise FlintError(
            "flintml runs barrier stages, which Spark refuses under dynamic allocation. "
            "Start the application with spark.dynamicAllocation.enabled=false."
        )
    context = sc._jsc.sc()
    profile = context.resourceProfileManager().defaultResourceProfile()
    give_up = time.monotonic() + patience
    while (slots := context.maxNumConcurrentTasks(profile)) == 0:
        if time.monotonic() > give_up:
            raise FlintError(
                f"No executor could run a task for {patience:g} s (spark.flintml.timeout). "
                "Check that the cluster has workers, with at least spark.task.cpus cores each."
            )
        time.sleep(0.2)
    return slots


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


def choose_ranks(requested: int | None, slots: int, partitions: int, size: int | None) -> int:
    if requested is not None:
        if requested > slots:
            warnings.warn(
                f"num_workers={requested}, but the cluster runs {slots} task(s) at once. "
                f"Using {slots}.",
                stacklevel=2,
            )
        return min(requested, slots)
    if size is None:  # Spark sizes partitions by their data, so their count is the best guide.
        return min(partitions, slots)
    if partitions > slots:
        return min(slots, max(1, math.ceil(size / _SMALL_SHARE_BYTES)))
    return min(slots, max(partitions, size // _LARGE_SHARE_BYTES))
