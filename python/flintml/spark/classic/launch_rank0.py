"""One attempt of a classic session with the coordinator on rank 0, as ``hosting.py`` describes.

The jar takes checkpoints from that rank's output, and writes them to ``checkpointDir``.
"""

from pyspark import RDD

from flintml.comm.control.config import GroupConfig
from flintml.comm.control.watchdog import RankState
from flintml.spark.classic import jar
from flintml.spark.classic.cluster import Cluster
from flintml.spark.classic.job_monitor import JobMonitor
from flintml.spark.classic.outputs import Output, RowOutput, fetch_batches
from flintml.spark.runtime import results
from flintml.spark.storage.folder import Folder
from flintml.spark.worker.rank0_coordinator import Rank0CoordinatedTask, open_result
from flintml.spark.worker.task import RankResult, RankTask


def launch_with_rank0_coordinator(
    output: Output,
    blocks: RDD,
    task: RankTask,
    cluster: Cluster,
    terms: GroupConfig,
    checkpoint_folder: Folder | None,
) -> tuple[RankResult, list[RankState]]:
    size, spark = blocks.getNumPartitions(), output.spark
    stored = output if isinstance(output, RowOutput) else RowOutput(spark)
    if checkpoint_folder is not None:
        stored.sift = lambda records: jar.write_checkpoints(spark, records, str(checkpoint_folder))
    rank0_coordinates = Rank0CoordinatedTask(task, size, terms, results.piece_bytes(blocks.context))
    supervisor = JobMonitor(blocks.context, lambda: cluster.require_slots(size))
    try:
        with supervisor:
            notes = stored.collect(stored.stage(blocks, rank0_coordinates, barrier=True))
        return open_result(notes["outcome"], fetch_batches(spark, stored.rows)), notes["ranks"]
    except BaseException:
        supervisor.wait_for_tasks_to_end()
        raise
    finally:
        if stored is not output:
            stored.discard()
