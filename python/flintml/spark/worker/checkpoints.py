"""A rank's use of checkpoints: which one it may start from, and when to take the next."""

import io
import math
import time
from collections.abc import Callable, Mapping

import numpy as np

from flintml.comm.control.rank import RankInfo
from flintml.solvers.base import Checkpoint

# The solve runs this many times as long as a checkpoint takes, before the next.
_WORK_PER_CHECKPOINT = 200
_MAX_FIRST_INTERVAL = 300.0

# By the fingerprint of the rows that each came from.
Checkpoints = Mapping[str, Checkpoint]


def fingerprint_of(roster: list[RankInfo]) -> str:
    """A hash of all ranks' rows: the same in any layout, and another if any value differs."""
    # The width counts too, since a column of zeros changes no row's hash.
    num_features = max(rank.num_features for rank in roster)
    return f"{(num_features + sum(rank.fingerprint for rank in roster)) % 2**64:016x}"


def encode(fingerprint: str, checkpoint: Checkpoint) -> bytes:
    """An .npz archive, whose checksums give away a write that was cut short."""
    buffer = io.BytesIO()
    np.savez(buffer, fingerprint=fingerprint, **vars(checkpoint))
    return buffer.getvalue()


def decode(data: bytes) -> tuple[str, Checkpoint]:
    """The fingerprint and the checkpoint that ``encode`` wrote."""
    with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as saved:
        checkpoint = Checkpoint(int(saved["iteration"]), float(saved["objective"]), saved["state"])
        return str(saved["fingerprint"]), checkpoint


def file_name(fingerprint: str, checkpoint: Checkpoint) -> str:
    """Name a checkpoint's file by the rows' fingerprint and the iteration."""
    return f"{fingerprint}-{checkpoint.iteration}.npz"


class CheckpointThrottle:
    """Sends checkpoints seldom enough to cost little.

    The first goes at once, so that every attempt gains something.
    """

    def __init__(self, fingerprint: str, send: Callable[[bytes], None]) -> None:
        self._fingerprint = fingerprint
        self._send = send
        self._cost = math.inf
        self._due = 0.0

    def offer(self, checkpoint: Checkpoint) -> None:
        if (started := time.monotonic()) >= self._due:
            self._send(encode(self._fingerprint, checkpoint))
            # One pause of the driver must not put off the next for hours. So the cost is the least
            # so far, and a lone sample is trusted only so far.
            longest = _MAX_FIRST_INTERVAL if self._cost == math.inf else math.inf
            self._cost = min(self._cost, time.monotonic() - started)
            self._due = time.monotonic() + min(_WORK_PER_CHECKPOINT * self._cost, longest)
