"""Launches a classic session's ranks with their coordinator on rank 0.

``worker/rank0_coordinator.py`` has the tasks' side. The jar takes checkpoints from that rank's
output, and writes them to ``checkpointDir``.
"""

from py4j.java_gateway import JavaObject
from pyspark import RDD
from pyspark.serializers import NoOpSerializer

from flintml.comm.control.config import GroupConfig
from flintml.comm.control.watchdog import RankState
from flintml.spark.classic import jar
from flintml.spark.classic.cluster import Cluster
from flintml.spark.classic.job_monitor import JobMonitor
from flintml.spark.classic.outputs import Output, RowOutput, fetch_records
from flintml.spark.data.records import PIECE
from flintml.spark.runtime import results
from flintml.spark.runtime.checkpoints import CheckpointStore
from flintml.spark.worker.rank0_coordinator import Rank0CoordinatedTask
from flintml.spark.worker.task import RankResult, RankTask


def launch_with_rank0_coordinator(
    output: Output,
    blocks: RDD,
    task: RankTask,
    cluster: Cluster,
    config: GroupConfig,
    store: CheckpointStore,
) -> tuple[RankResult, list[RankState]]:
    """Run one rank on each partition of packed blocks. Return rank 0's output, and all states."""
    size = blocks.getNumPartitions()
    spark, folder = output.spark, store.folder
    stored = output if isinstance(output, RowOutput) else RowOutput(spark)
    if has_jar := jar.why_unavailable(spark) is None:
        watch = jar.new_object(spark, "StartWatch")
        blocks = RDD(blocks._jrdd.mapPartitions(watch.input()), blocks.context, NoOpSerializer())

        def filter_records(records: JavaObject) -> JavaObject:
            records = records.mapPartitions(watch.output(float(config.timeout)))
            if task.checkpoints is None:
                return records
            return jar.write_checkpoints(spark, records, str(folder), config.timeout)

        stored.filter_records = filter_records
    piece_bytes = results.piece_bytes(blocks.context._conf.get)
    coordinated = Rank0CoordinatedTask(
        task, size, config, piece_bytes, announces_start=has_jar, cipher=store.cipher
    )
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
