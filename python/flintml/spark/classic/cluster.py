"""What the application's executors can run, now and at most."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator

from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JJavaError
from pyspark import RDD, SparkContext
from pyspark.errors import PySparkException

from flintml.comm.deadline import Deadline
from flintml.errors import CollectiveTimeoutError, FlintError
from flintml.spark.classic.jar import items
from flintml.spark.classic.job_monitor import JobMonitor
from flintml.spark.classic.private import or_else
from flintml.spark.encryption import is_on
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.resources.memory import Executor
from flintml.spark.runtime.errors import explain_spark_error
from flintml.spark.runtime.growth import TooFewSlotsError
from flintml.spark.runtime.planning import Capacity

_EXCLUSION = (
    "spark.excludeOnFailure.enabled",
    "spark.excludeOnFailure.application.enabled",
    "spark.blacklist.enabled",
)


class Cluster:
    """A view of a classic application's executors, for one attempt.

    ``timeout`` is how long there may be no executor. ``placement`` puts ranks on GPUs.
    """

    def __init__(
        self, sc: SparkContext, timeout: float, placement: GpuPlacement | None = None
    ) -> None:
        self._sc = sc
        self._conf = sc._conf  # getConf would copy it, with a call to the JVM for each setting.
        self._context = sc._jsc.sc()
        self._profiles = self._context.resourceProfileManager()
        self._profile = self._profiles.defaultResourceProfile()
        self._placement = placement
        self._rank_profile: JavaObject | None = None
        if placement and placement.profile_cpus:
            self._rank_profile = self._task_profile(placement.profile_cpus)
            self._profiles.addResourceProfile(self._rank_profile)
        self._timeout = timeout
        self._idle_deadline: Deadline | None = None
        self.local: bool = sc._jsc.isLocal()
        # Spark refuses barrier stages under dynamic allocation, which local mode ignores.
        self.dynamic = is_on(self._conf.get, "spark.dynamicAllocation.enabled") and not self.local
        self._excludes = not self.local and any(is_on(self._conf.get, key) for key in _EXCLUSION)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Limit how long the jobs inside wait for an executor, and explain their errors."""
        sc = self._sc
        if self.local and "PYSPARK_PYTHON" not in os.environ and sc.pythonExec == "python3":
            sc.pythonExec = sys.executable  # The python3 on the PATH may well lack flintml.
        try:
            with JobMonitor(sc, self.require_executors):
                yield
        except (Py4JJavaError, PySparkException) as error:
            raise explain_spark_error(error)  # noqa: B904

    def slots(self) -> int:
        """How many tasks can run at once, however busy the executors are."""
        return self._slots_for(self._profile)

    def rank_slots(self) -> int:
        """How many ranks can run at once: one to a slot, and on GPUs one to a GPU."""
        slots = self._slots_for(self._rank_profile or self._profile)
        if self._placement is None:
            return slots
        return min(slots, self.executors() * self._placement.per_executor)

    def executors(self) -> int:
        """The number of executors, or 1 while there is none."""
        return 1 if self.local else max(self._context.getExecutorIds().size() - self._excluded(), 1)

    def describe_executor(self) -> Executor:
        # In one call, since getAll makes several for each setting.
        lines = self._context.conf().toDebugString().split("\n")
        return Executor.of(dict(line.partition("=")[::2] for line in lines))

    def cores_on_each(self) -> int:
        """An executor's cores. It has fewer slots than that if each task takes a GPU."""
        cores = math.ceil(self.slots() * float(self._conf.get("spark.task.cpus") or 1))
        if self._conf.get("spark.default.parallelism") is None:  # It is then their total.
            cores = max(cores, self._context.defaultParallelism())
        return cores // self.executors()

    def widen_tasks(self, cpus: int) -> bool:
        """Have each rank ask for this many cores, if Spark allows that."""
        if allowed := self.allows_profiles(gpu=False):
            self._rank_profile = self._task_profile(cpus, gpu=False)
            self._profiles.addResourceProfile(self._rank_profile)
        return allowed

    def capacity(self, slots: int) -> Capacity:
        """What to plan for, given that many potential slots."""
        present = self.rank_slots()
        executors = self.executors()
        # A cluster grows for tasks that wait, and one that can share a GPU does not.
        grows = self._placement is None or (self.dynamic and self._placement.enforced)
        return Capacity(
            executor=self.describe_executor(),
            executors=executors,
            rank_slots=slots if grows else max(1, present),
            rank_slots_each=math.ceil(present / executors) or None,
            cores_each=self.cores_on_each() if self._placement else 0,
        )

    def reserve(self, blocks: RDD) -> None:
        """Make the stage that reads these blocks ask for each rank's GPU or cores, if it should."""
        if self._rank_profile is not None:
            blocks._jrdd.withResources(self._rank_profile)

    @or_else(False)
    def allows_profiles(self, gpu: bool = True) -> bool:
        """Whether a stage may ask the present executors for resources of its own."""
        if self.dynamic:  # It would wait for new executors, while the old ones keep the GPUs.
            return False
        return self._profiles.isSupported(self._task_profile(1, gpu))

    def potential_slots(self) -> int:
        """How many slots to plan for. A fixed cluster must have an executor first."""
        if self.dynamic:
            executors = int(self._conf.get("spark.dynamicAllocation.maxExecutors") or 2**31)
            return max(
                self.slots(), executors * self._profile.maxTasksPerExecutor(self._conf._jconf)
            )
        while (slots := self.slots()) == 0:
            self.require_executors()
            time.sleep(0.2)
        return slots

    def require_executors(self) -> None:
        """Raise once there has been no executor for too long. Call this often."""
        if self.slots():
            self._idle_deadline = None
            return
        self._idle_deadline = self._idle_deadline or Deadline(self._timeout, "for an executor")
        try:
            self._idle_deadline.tick()
        except CollectiveTimeoutError:
            raise FlintError(
                f"No executor could run a task for {self._timeout:g} s (spark.flintml.timeout). "
                "Check that the cluster has workers, with at least spark.task.cpus cores each."
            ) from None

    def require_slots(self, ranks: int) -> None:
        """Raise if the ranks no longer fit. Spark would keep their stage waiting ten minutes."""
        if not self.dynamic and (rank_slots := self.rank_slots()) < ranks:
            raise TooFewSlotsError(rank_slots, ranks)

    def _slots_for(self, profile: JavaObject) -> int:
        """Spark counts the slots of excluded executors too, though it gives them no task."""
        slots = self._context.maxNumConcurrentTasks(profile)
        if excluded := self._excluded():
            slots -= math.ceil(slots * excluded / max(self._context.getExecutorIds().size(), 1))
        return max(slots, 0)

    @or_else(0)
    def _excluded(self) -> int:
        if not self._excludes:
            return 0
        return sum(
            one.isExcluded() for one in items(self._context.statusStore().executorList(True))
        )

    def _task_profile(self, cpus: int, gpu: bool = True) -> JavaObject:
        assert self._sc._jvm is not None
        package = self._sc._jvm.org.apache.spark.resource
        requests = package.TaskResourceRequests().cpus(cpus)
        requests = requests.resource("gpu", 1.0) if gpu else requests
        profile = package.ResourceProfileBuilder().require(requests).build()
        known = self._profiles.getEquivalentProfile(profile)  # Spark never forgets one.
        return known.get() if known.isDefined() else profile
