"""What the application's executors can run, now and at most."""

import time

from pyspark import SparkContext

from flintml.comm.deadline import Deadline
from flintml.errors import CollectiveTimeoutError, FlintError


class TooFewSlotsError(FlintError):
    """The ranks cannot all run at once. Planning again for fewer spends no attempt."""

    def __init__(self, slots: int, ranks: int) -> None:
        super().__init__(f"Only {slots} of {ranks} ranks could start.")
        self.slots = slots


class Cluster:
    """``patience`` is how long it may be without any executor."""

    def __init__(self, sc: SparkContext, patience: float) -> None:
        self._conf = sc.getConf()
        self._context = sc._jsc.sc()
        self._profile = self._context.resourceProfileManager().defaultResourceProfile()
        self._patience = patience
        self._drought: Deadline | None = None
        self.local: bool = sc._jsc.isLocal()
        enabled = self._conf.get("spark.dynamicAllocation.enabled", "false") or ""
        # Spark refuses barrier stages under dynamic allocation, which local mode ignores.
        self.dynamic = enabled.strip().lower() == "true" and not self.local

    def slots(self) -> int:
        """How many tasks can run at once, however busy the executors are."""
        return self._context.maxNumConcurrentTasks(self._profile)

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
        """Call this often. It raises once there has been none for too long."""
        if self.slots():
            self._drought = None
            return
        self._drought = self._drought or Deadline(self._patience, "for an executor")
        try:
            self._drought.tick()
        except CollectiveTimeoutError:
            raise FlintError(
                f"No executor could run a task for {self._patience:g} s (spark.flintml.timeout). "
                "Check that the cluster has workers, with at least spark.task.cpus cores each."
            ) from None

    def require_slots(self, ranks: int) -> None:
        """Spark would keep a barrier stage that no longer fits waiting for ten minutes."""
        if not self.dynamic and (slots := self.slots()) < ranks:
            raise TooFewSlotsError(slots, ranks)
