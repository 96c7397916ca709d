"""Launches a classic session's ranks with their coordinator on rank 0.

``worker/rank0_coordinator.py`` has the tasks' side. The jar takes checkpoints from that rank's
output, and writes them to ``checkpointDir``.
"""

from pyspark import RDD

from flintml.comm.control.config import GroupConfig
from flintml.comm.control.watchdog import RankState
from flintml.spark.classic import jar
from flintml.spark.classic.cluster import Cluster
from flintml.spark.classic.job_monitor import JobMonitor
from flintml.spark.classic.outputs import Output, RowOutput, fetch_records
from flintml.spark.data.records import PIECE
from flintml.spark.runtime import results
from flintml.spark.storage.folder import Folder
from flintml.spark.worker.rank0_coordinator import Rank0CoordinatedTask
from flintml.spark.worker.task import RankResult, RankTask


def launch_with_rank0_coordinator(
    output: Output,
    blocks: RDD,
    task: RankTask,
    cluster: Cluster,
    config: GroupConfig,
    checkpoint_folder: Folder | None,
) -> tuple[RankResult, list[RankState]]:
    """Run one rank on each partition of packed blocks. Return rank 0's output, and all states."""
    size = blocks.getNumPartitions()
    spark = output.spark
    stored = output if isinstance(output, RowOutput) else RowOutput(spark)
    if checkpoint_folder is not None:
        stored.filter_records = lambda records: jar.write_checkpoints(
            spark, records, str(checkpoint_folder)
        )
    piece_bytes = results.piece_bytes(blocks.context._conf.get)
    coordinated = Rank0CoordinatedTask(task, size, config, piece_bytes)
    monitor = JobMonitor(blocks.context, lambda: cluster.require_slots(size))
    try:
        with monitor:
            notes = stored.collect(stored.stage(blocks, coordinated, barrier=True))
        pieces = fetch_records(spark, stored.rows, PIECE)
        return results.with_whole_result(notes["root"], pieces), notes["ranks"]
    except BaseException:
        monitor.wait_for_tasks_to_end()
        raise
    finally:
        if stored is not output:
            stored.discard()
