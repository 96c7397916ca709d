"""One attempt of a classic session with the coordinator on rank 0, as ``hosting.py`` describes.

The jar takes checkpoints from that rank's output, and writes them to ``checkpointDir``.
"""

from pyspark import RDD

from flintml.comm.invitation import Terms
from flintml.comm.watchdog import RankState
from flintml.spark import handover, jar
from flintml.spark.cluster import Cluster
from flintml.spark.folder import Folder
from flintml.spark.hosting import HostedTask, open_result
from flintml.spark.output import Output, RowOutput, fetch_batches
from flintml.spark.supervise import Supervisor
from flintml.spark.task import Outcome, RankTask


def launch_hosted(
    output: Output,
    blocks: RDD,
    task: RankTask,
    cluster: Cluster,
    terms: Terms,
    checkpoint_folder: Folder | None,
) -> tuple[Outcome, list[RankState]]:
    size, spark = blocks.getNumPartitions(), output.spark
    stored = output if isinstance(output, RowOutput) else RowOutput(spark)
    if checkpoint_folder is not None:
        stored.sift = lambda records: jar.write_checkpoints(spark, records, str(checkpoint_folder))
    hosted = HostedTask(task, size, terms, handover.piece_bytes(blocks.context))
    supervisor = Supervisor(blocks.context, lambda: cluster.require_slots(size))
    try:
        with supervisor:
            notes = stored.collect(stored.stage(blocks, hosted, barrier=True))
        return open_result(notes["outcome"], fetch_batches(spark, stored.rows)), notes["ranks"]
    except BaseException:
        supervisor.wait_for_tasks_to_end()
        raise
    finally:
        if stored is not output:
            stored.discard()
