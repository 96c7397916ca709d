"""How to get one rank, and no more, onto each GPU of an executor."""

from dataclasses import dataclass

from flintml.errors import FlintError


@dataclass(frozen=True)
class GpuResources:
    """The GPUs and cores that an application has, and what its Spark can do with them."""

    gpus: int  # of one executor
    visible: int  # to that executor, which may include its neighbors'
    task_gpus: float
    task_cpus: int
    cores: int | None  # of one executor, if the application says
    profiles: bool  # whether a stage may ask for resources of its own
    major_version: int


@dataclass(frozen=True)
class GpuPlacement:
    """How ranks are put on an executor's GPUs."""

    per_executor: int  # ranks
    enforced: bool  # whether Spark puts no more than that on an executor
    owns_visible: bool  # whether a rank may move to any GPU that it sees
    profile_cpus: int | None = None  # If set, the stage asks for this and one GPU for each task.


def choose_placement(resources: GpuResources) -> GpuPlacement:
    """The placement that gives each rank a GPU of its own, or an error if there is none."""
    gpus = resources.gpus
    amount = resources.task_gpus
    owns_visible = resources.visible == gpus
    # Before 4.0, a stage that asks for one GPU is given one of the tasks' fractions.
    whole_on_request = resources.profiles and (resources.major_version >= 4 or not 0 < amount < 1)
    if whole_on_request and amount != 1:
        return GpuPlacement(
            gpus, enforced=True, owns_visible=owns_visible, profile_cpus=resources.task_cpus
        )
    if amount >= 1:
        return GpuPlacement(gpus // int(amount), enforced=True, owns_visible=owns_visible)
    if amount == 0 and not owns_visible:
        raise FlintError(
            f"Spark assigns tasks no GPU, and an executor that has {gpus} sees "
            f"{resources.visible}, so a task cannot tell which are its own. "
            "Set spark.task.resource.gpu.amount."
        )
    # Spark fills one GPU with fractions before the next, so ranks must be able to move.
    ranks = gpus if owns_visible else 1
    if resources.profiles and resources.cores:
        too_many_for_one_more = resources.cores // (ranks + 1) + 1
        cpus = max(too_many_for_one_more, resources.task_cpus)
        return GpuPlacement(ranks, enforced=True, owns_visible=owns_visible, profile_cpus=cpus)
    return GpuPlacement(ranks, enforced=False, owns_visible=owns_visible)
