"""How many ranks a job gets, and what each gets of its executor."""

import math
from dataclasses import dataclass

from flintml.errors import warn
from flintml.spark.display import progress
from flintml.spark.resources.memory import Executor, RankMemory
from flintml.spark.runtime.request import JobRequest

# Less than this is not worth a rank of its own, and more than that is worth a shuffle.
_SMALL_SHARE_BYTES = 8 << 20
_LARGE_SHARE_BYTES = 128 << 20
_MANY_THREADS = 4


@dataclass(frozen=True)
class Capacity:
    """What a cluster offers one attempt. A rank slot is a slot, or on GPUs a GPU."""

    executor: Executor
    executors: int
    rank_slots: int
    rank_slots_each: int | None  # on one executor, if there is one to tell
    cores_each: int = 0  # of one executor. Only ranks on GPUs need it, where no setting says.
    can_spread: bool = True  # whether the back end can spread ranks evenly over the executors


def plan_ranks(
    request: JobRequest,
    capacity: Capacity,
    partitions: int,
    size: int | None,
    max_ranks: int | None,
) -> tuple[int, RankMemory]:
    """The number of ranks, and each one's share of its executor.

    ``partitions`` and ``size``, in bytes if that is known, describe the job's first input.
    """
    conf = request.conf
    executor = capacity.executor
    per_rank = conf.memory_per_rank
    on_gpu = request.placement is not None
    if shortfall := executor.shortfall(on_gpu):
        warn(
            "An executor has no room for a Python worker beside a full heap, so it may be "
            f"killed. Raise spark.executor.memoryOverhead by {shortfall >> 20} MiB."
        )
    slots = capacity.rank_slots
    if conf.num_workers is None and not on_gpu:
        roomy = slots_with_room(slots, executor, capacity.executors, per_rank)
        if roomy < slots:
            progress.log(
                conf, f"spark.executor.memoryOverhead has room for {roomy} of {slots} ranks"
            )
        slots = roomy

    unit = "GPU" if on_gpu else "slot"
    asked = conf.num_workers or (slots if request.job.uses_all_slots else None)
    ranks = choose_ranks(asked, slots, partitions, size, unit)
    ranks = min(ranks, max_ranks or ranks)
    progress.log(conf, f"{partitions} partition(s) go to {ranks} rank(s), on {slots} {unit}(s)")

    each = capacity.rank_slots_each or executor.slots or ranks
    if on_gpu:
        cores = executor.cores or capacity.cores_each
        return ranks, share_gpu_executor(executor, min(each, ranks), cores, per_rank)
    if capacity.can_spread:
        return ranks, share_executor(ranks, executor, capacity.executors, each, per_rank)
    return ranks, RankMemory(executor, min(each, ranks), per_rank)


def needs_all_slots(size: int | None, ranks: int, memory: RankMemory, executors: int) -> bool:
    """Whether rows should be packed on every slot and stored, where ranks are fewer than slots.

    Uncached rows have work upstream. Cached ones are worth the copy only if each rank would leave
    several cores idle, and the heap has room for it.
    """
    if size is None:
        return True
    has_room = size < executors * memory.executor.jvm // 4
    return (memory.threads or 1) >= _MANY_THREADS and size > ranks * _LARGE_SHARE_BYTES and has_room


def choose_ranks(
    requested: int | None, slots: int, partitions: int, size: int | None, unit: str = "slot"
) -> int:
    """The number of ranks: as requested, or else by the input's partitions and bytes."""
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


def slots_with_room(slots: int, executor: Executor, executors: int, per_rank: int | None) -> int:
    """How many of the slots have the memory for a rank.

    Where memory is tight, only the executors that are there count: a cluster would not grow for so
    few tasks, but crowd them together.
    """
    each = executor.ranks_with_room(per_rank)
    return slots if each is None else min(slots, each * executors)


def share_gpu_executor(
    executor: Executor, sharers: int, cores: int, per_rank: int | None
) -> RankMemory:
    """A GPU rank's share. An executor has one rank for each GPU, and they divide all its cores."""
    return RankMemory(executor, sharers, per_rank, max(cores // sharers, 1), on_gpu=True)


def share_executor(
    ranks: int, executor: Executor, executors: int, slots_each: int, per_rank: int | None
) -> RankMemory:
    """A CPU rank's share.

    Ranks that get ``threads`` must be spread evenly. Others may lie as Spark puts them.
    """
    each = executor.ranks_with_room(per_rank)
    if each is not None and executor.cores:
        sharers = max(each, math.ceil(ranks / executors))
        if sharers < slots_each:
            return RankMemory(executor, min(sharers, ranks), per_rank, executor.cores // sharers)
    return RankMemory(executor, min(slots_each, ranks), per_rank)
