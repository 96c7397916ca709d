"""Finds stuck and mismatched ranks from their heartbeats, and words the error."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from flintml.comm.base import MismatchError
from flintml.comm.recorder import CallRecord
from flintml.errors import CollectiveTimeoutError

OTHER_RANKS = "the other ranks"  # what a rank awaits between two groups, or before the first

_MAX_LISTED = 8


@dataclass
class RankState:
    """What the coordinator last heard from a rank."""

    task: int
    host: str
    phase: str = "load"
    rows: int = 0
    present: bool = True  # One that has left is waited for by nobody.
    still: float = 0.0  # seconds without progress
    awaited: str | None = None
    compiling: bool = False
    holds_gil: bool = False  # so that no heartbeat can come
    calls: list[CallRecord] = field(default_factory=list)
    stack: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    steps: int = 0
    spilled: int = 0  # bytes
    arrived: float = 0.0  # by the coordinator's clock
    waited: float = 0.0  # seconds in collectives, during phase solve
    # From the group's first rank: its latest iteration and objective, and a sample of them all.
    reached: Sequence = ()
    curve: Sequence[Sequence[float]] = ()

    @property
    def in_collective(self) -> bool:
        return bool(self.calls) and self.calls[-1].state == "waiting"

    def __str__(self) -> str:
        return f"rank {self.task} on {self.host}, in phase {self.phase}"


@dataclass(frozen=True)
class Fault:
    """A failure that the coordinator noticed, before it is worded as an error."""

    kind: type[Exception]
    headline: str
    culprit: RankState | None = None

    def explain(self, ranks: Collection[RankState]) -> Exception:
        """The error, with what each rank was waiting for.

        Call this late: ranks send their recorders and stacks as the attempt ends.
        """
        lines = [self.headline]
        # Those that wait for the culprit itself come first.
        task = self.culprit and self.culprit.task
        others = [r for r in ranks if r is not self.culprit and r.calls]
        others = [r for r in others if r.calls[-1].state != "finished"]
        others.sort(key=lambda rank: (task not in rank.calls[-1].peers, rank.task))
        for rank in others[:_MAX_LISTED]:
            last = rank.calls[-1]
            peers = "NCCL" if last.in_nccl else " and ".join(f"rank {peer}" for peer in last.peers)
            waited = f"waited {last.seconds:.1f} s for {peers} in {last.call}"
            lines.append(f"Rank {rank.task} on {rank.host} {waited}.")
        if len(others) > _MAX_LISTED:
            lines.append(f"{len(others) - _MAX_LISTED} more rank(s) were waiting.")
        if self.culprit and self.culprit.calls:
            lines.append(f"The last collectives that rank {task} reported:")
            lines += [f"  {e.call}: {e.state}, {e.seconds:.1f} s" for e in self.culprit.calls]
        if self.culprit and self.culprit.stack:
            lines += [f"The Python stack of rank {task}:", self.culprit.stack.rstrip()]
        return self.kind("\n".join(lines))


def find_stall(rank: RankState, ranks: Mapping[int, RankState], timeout: float) -> Fault | None:
    """Look for a fault, now that ``rank`` has reported. Waiting for a slow rank is none."""
    if rank.awaited is not None or rank.still == 0:
        return None
    limit = f"for {rank.still:.1f} s (spark.flintml.timeout)"
    if not rank.in_collective:
        if rank.still < timeout:
            return None
        headline = f"No progress {limit} from {rank}. It is stuck, though its heartbeats arrive."
        return Fault(CollectiveTimeoutError, headline, rank)

    # If a mismatch holds the group up, some rank waits for a peer that made another call.
    ours = rank.calls[-1]
    peers = [ranks[task] for task in ours.peers if task in ranks and ranks[task].present]
    for other in peers if ours.sequence is not None else ():
        for theirs in other.calls:
            if theirs.sequence == ours.sequence and theirs.call != ours.call:
                sides = f"Rank {rank.task} is in {ours.call}, rank {other.task} in {theirs.call}."
                return Fault(MismatchError, sides)
    if rank.still < timeout:
        return None
    solving = [r for r in ranks.values() if r.present and r.rows and r.phase != "leave"]
    solving = [other for other in solving if other.awaited != OTHER_RANKS]
    if all(other.in_collective and other.still >= timeout for other in solving):
        return Fault(
            CollectiveTimeoutError,
            f"Every rank has waited for another {limit}, and all can reach the coordinator. "
            "Check the network between the hosts below.",
        )
    return None
