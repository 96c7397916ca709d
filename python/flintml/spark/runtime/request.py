"""What the driver asks of a back end for one attempt at a job, and what it gets back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from flintml.comm.control.config import GroupConfig
from flintml.comm.control.watchdog import RankState
from flintml.spark.conf import Conf
from flintml.spark.data.columns import Inputs
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.runtime.checkpoints import CheckpointStore
from flintml.spark.runtime.job import Job
from flintml.spark.worker.gpu import GpuClaim
from flintml.spark.worker.reader import Specs
from flintml.spark.worker.task import RankResult


class StoredRows(Protocol):
    """The batches that a job put out. They stay on the executors until nothing refers to them."""

    spark: SparkSession

    def frame(self, schema: StructType) -> DataFrame:
        """The batches as a frame that outlives an executor. The schema must be theirs."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Bring the batches to the driver, in rank order."""

    def recompute_if_lost(self, error: Exception) -> bool:
        """Run the job again, if the error says that some of these rows went with their executor."""

    def release(self) -> None:
        """Free the executors' copies."""


@dataclass(frozen=True)
class JobRequest:
    """A job, with all that stays the same from one attempt at it to the next."""

    inputs: Mapping[str, Inputs | StoredRows]
    job: Job
    conf: Conf
    store: CheckpointStore
    placement: GpuPlacement | None  # None on the CPU
    origin: DataFrame | None  # the user's frame, whose cache can tell the rows' size
    nccl: bool = True  # False once it has failed to start

    @property
    def specs(self) -> Specs:
        return {name: getattr(rows, "spec", None) for name, rows in self.inputs.items()}

    def new_gpu_claim(self) -> GpuClaim | None:
        """The claim that the ranks of one attempt share, or None on the CPU."""
        if self.placement is None:
            return None
        return GpuClaim(
            managed=self.conf.managed_memory,
            may_move=self.placement.owns_visible,
            optional=self.conf.device == "auto",
            nccl=self.nccl,
        )

    def group_config(self, rank0_coordinates: bool, patience: float | None = None) -> GroupConfig:
        """``patience`` is for ranks in an ordinary stage, which may not all start."""
        conf = self.conf
        return GroupConfig(
            heartbeat=conf.heartbeat_timeout,
            timeout=conf.timeout,
            arrival=patience or conf.timeout,
            lock_timeout=conf.lock_timeout,
            sync_after_collective=conf.sync_after_collective,
            ports=conf.port_range,
            report_progress=conf.verbose,
            rank0_coordinates=rank0_coordinates,
        )


@dataclass(frozen=True)
class AttemptResult:
    """What an attempt that succeeded brought to the driver."""

    root: RankResult  # of the first rank that has rows
    ranks: list[RankState]
    route: str  # as in ``FitReport``
    seconds: dict[str, float]
    rows: Any  # for ``Backend.stored``, if the job stores rows
