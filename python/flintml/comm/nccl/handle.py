"""One ``ncclComm_t``: no call on it waits without a limit, and it is freed exactly once."""

import contextlib
import ctypes
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from flintml.comm.base import AbortedError
from flintml.comm.deadline import Deadline
from flintml.comm.locks import WatchedLock, stack_of
from flintml.comm.memory import DeviceArray, DeviceMemory
from flintml.comm.nccl import library
from flintml.errors import CollectiveTimeoutError, FlintError

_log = logging.getLogger("flintml")

# For each of finalize, destroy and abort.
_END_SECONDS = 20.0
_LONGEST_NAP = 0.005
# What a peer's death looks like from here.
_NETWORK_ERRORS = (library.SYSTEM_ERROR, library.REMOTE_ERROR, library.TIMEOUT)


class Operation(NamedTuple):
    """An NCCL function, and its arguments up to the communicator."""

    function: str
    buffers: Sequence[DeviceArray]
    numbers: Sequence[int]


class Handle:
    """The owner of one NCCL communicator. One thread makes the calls, and any may abort."""

    def __init__(self, gpu: DeviceMemory) -> None:
        self._nccl = library.load()
        self._gpu = gpu
        self._comm = ctypes.c_void_p()
        self._lock = WatchedLock("NCCL's communicator")  # No thread may be in NCCL during abort.
        self._end_reason: str | None = None
        self._claim = threading.Lock()  # Whoever takes this frees the handle.
        self._freed = threading.Event()
        self._running: Sequence[Operation] = ()  # keeps alive the buffers that a kernel may touch

    def init(self, unique_id: bytes, rank: int, size: int, deadline: Deadline) -> None:
        group = library.UniqueId.from_buffer_copy(unique_id)
        config = library.Config.non_blocking()
        self._gpu.activate()
        with self._lock:
            self._raise_if_ended()
            result = self._nccl.ncclCommInitRankConfig(self._comm, size, group, rank, config)
        self._wait(result, deadline)
        if threading.current_thread() is threading.main_thread():
            # PySpark ends its workers with SIGHUP, and some that used NCCL were seen to survive it.
            signal.signal(signal.SIGHUP, signal.SIG_DFL)

    def run(self, operations: Sequence[Operation], deadline: Deadline) -> None:
        """Run operations side by side. Afterwards the stream is idle, so a download cannot hang."""
        self._gpu.activate()
        with self._lock:
            self._raise_if_ended()
            self._running = operations
            results = [self._nccl.ncclGroupStart()]
            try:
                results += map(self._enqueue, operations)
            finally:
                results.append(self._nccl.ncclGroupEnd())
        self._wait(next(filter(_is_error, results), results[-1]), deadline, self._gpu.is_idle)
        self._running = ()

    def finish(self) -> None:
        """Finalize and destroy the communicator. All ranks must be ready for that."""
        self._gpu.activate()
        with self._lock:
            self._raise_if_ended()
            result = self._nccl.ncclCommFinalize(self._comm)
        self._wait(result, Deadline(_END_SECONDS, "for ncclCommFinalize"))
        self._end("ncclCommDestroy", "the communicator is closed")

    def abort(self, reason: str) -> None:
        """Start an abort and return at once, since NCCL may wait for this host's other ranks."""
        self._end("ncclCommAbort", reason)

    def wait_until_freed(self) -> None:
        """Wait for an abort or a destroy to end. If NCCL takes too long, the process ends."""
        self._freed.wait()

    def _enqueue(self, operation: Operation) -> int:
        function = getattr(self._nccl, operation.function)
        pointers = [buffer.data.ptr for buffer in operation.buffers]
        return function(*pointers, *operation.numbers, self._comm, self._gpu.stream)

    def _wait(
        self, result: int, deadline: Deadline, is_done: Callable[[], bool] = lambda: True
    ) -> None:
        started = time.monotonic()
        while not _is_error(result):
            result = self._poll()
            if result == library.SUCCESS and is_done():
                self._raise_if_ended()  # An abort also ends the kernel, and leaves garbage.
                return
            # Naps grow with the wait, so they add little to a short one.
            time.sleep(min(deadline.tick(), (time.monotonic() - started) / 16, _LONGEST_NAP))
        deadline.tick()  # If it knows of an abort or a lost peer, this error is only its result.
        kind = AbortedError if result in _NETWORK_ERRORS else FlintError
        raise kind(f"NCCL failed: {library.describe(result)}")

    def _poll(self) -> int:
        state = ctypes.c_int()
        with self._lock:
            self._raise_if_ended()
            return self._nccl.ncclCommGetAsyncError(self._comm, state) or state.value

    def _raise_if_ended(self) -> None:
        if self._end_reason is not None:
            raise AbortedError(self._end_reason)

    def _end(self, function: str, reason: str) -> None:
        self._end_reason = self._end_reason or reason
        if self._claim.acquire(blocking=False):
            _start_thread(self._supervise, function)

    def _supervise(self, function: str) -> None:
        """Free the handle, or end the process.

        Abort and destroy can block for ever, even on a non-blocking communicator.
        """
        freeing = _start_thread(self._free, function)
        deadline = Deadline(_END_SECONDS, f"for {function}")
        try:
            while freeing.is_alive():
                freeing.join(deadline.tick())
        except CollectiveTimeoutError as error:
            _log.critical(
                "%s NCCL is stuck and holds the GPU, so this process ends. It was called because "
                "%s. It waits at:\n%s",
                error,
                self._end_reason,
                stack_of(freeing),
            )
            os._exit(1)  # sys.exit would end only this thread.
        self._running = ()
        self._freed.set()

    def _free(self, function: str) -> None:
        with self._lock:
            comm = self._comm
            self._comm = ctypes.c_void_p()
        if comm:
            with contextlib.suppress(Exception):  # A broken GPU is all the more reason to abort.
                self._gpu.activate()
            getattr(self._nccl, function)(comm)


def _is_error(result: int) -> bool:
    return result not in (library.SUCCESS, library.IN_PROGRESS)


def _start_thread(target: Callable[[str], None], function: str) -> threading.Thread:
    thread = threading.Thread(target=target, args=(function,), name="flintml-nccl", daemon=True)
    thread.start()
    return thread
