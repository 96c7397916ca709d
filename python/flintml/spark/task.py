"""What each barrier task does: load, meet, join, solve, leave."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from pyspark import BarrierTaskContext

from flintml.comm.base import AbortedError, Communicator
from flintml.comm.member import Invitation, Member, RankFacts
from flintml.compute.block import Block
from flintml.compute.shard import Shard
from flintml.solvers.progress import Progress
from flintml.spark.ingest import Ingest, no_rows, unequal_widths
from flintml.spark.packed import RowSpec


def hold_rows(blocks: Iterator[Block], threads: int, settings: Any) -> Shard:
    return Shard(blocks, threads)


@dataclass(frozen=True)
class Job:
    """The work of one rank. It goes to every executor, so it holds no estimator.

    ``load`` gets at least one block and reads them all. ``solve`` gets what ``load`` returned.
    """

    settings: Any
    solve: Callable[[Any, Communicator, Any, Progress], Any]
    load: Callable[[Iterator[Block], int, Any], Any] = hold_rows


@dataclass(frozen=True)
class RankTask:
    job: Job
    spec: RowSpec
    invitation: Invitation
    local: bool

    def __call__(self, packed: Iterable[bytes]) -> list[Any]:
        """Return the result from the group's first rank, and nothing from the others."""
        context = BarrierTaskContext.get()
        task = context.partitionId()
        host = "127.0.0.1" if self.local else host_of(context.getTaskInfos()[task].address)
        member = Member(self.invitation, task, host)
        try:
            with member:
                return self._run(member, task, packed, context.cpus())
        except Exception:
            # The coordinator has the error, with its type. Spark would keep only its text.
            return []

    def _run(self, member: Member, task: int, packed: Iterable[bytes], threads: int) -> list[Any]:
        job, ingest = self.job, Ingest(self.spec)
        blocks = ingest.read(_until_aborted(packed, member))
        first = next(blocks, None)
        if first is not None:
            rows = job.load(itertools.chain([first], blocks), threads, job.settings)

        roster = member.meet(ingest.rows, ingest.width)
        self._check(roster)
        if first is None:
            return []

        with member.join(roster) as comm:
            result = job.solve(rows, comm, job.settings, member.progress)
        return [result] if comm.rank == 0 else []

    def _check(self, roster: list[RankFacts]) -> None:
        if not any(rank.rows for rank in roster):
            raise no_rows(self.spec)
        widths = sorted({rank.width for rank in roster} - {0})
        if len(widths) > 1:
            raise unequal_widths(self.spec, widths[0], widths[-1])


def host_of(address: str) -> str:
    """The host in Spark's "host:port" or "[v6 address]:port"."""
    return address.rpartition(":")[0].strip("[]")


def _until_aborted(packed: Iterable[bytes], member: Member) -> Iterator[bytes]:
    try:
        for data in packed:
            member.raise_if_aborted()
            yield data
    except (EOFError, OSError) as error:
        raise AbortedError("Spark stopped sending this task's rows") from error
