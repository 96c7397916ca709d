"""Run a function as a group of ranks, on threads joined by real sockets on loopback."""

import contextlib
import secrets
import threading

from flintml.comm.auth import Listener
from flintml.comm.base import AbortedError
from flintml.comm.sockets import SocketCommunicator, make_unique_id


def socket_group(size, timeout=60.0, host="127.0.0.1", kind=SocketCommunicator, **options):
    """Return a group's communicators in rank order. The caller closes them."""
    listeners = [Listener(host) for _ in range(size)]
    addresses = [listener.address for listener in listeners]
    shared = {"secret": secrets.token_bytes(32), "unique_id": make_unique_id(), "timeout": timeout}
    return [
        kind(rank, addresses, listener, **shared | options)
        for rank, listener in enumerate(listeners)
    ]


def run_ranks(size, work, timeout=60.0, make_group=socket_group):
    """Return ``work(comm)`` of every rank in rank order, or raise the root cause of a failure.

    ``timeout`` limits each wait in a collective.
    """

    def run(comm):
        with contextlib.closing(comm), comm:  # As a rank does, wait for an abort to end.
            return work(comm)

    return on_threads(run, make_group(size, timeout))


def on_threads(function, items):
    """Map with one thread per item. Raise the first error, preferring a root cause."""
    results, errors = [None] * len(items), []

    def run(index):
        try:
            results[index] = function(items[index])
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(i,), daemon=True) for i in range(len(items))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise min(errors, key=lambda error: isinstance(error, AbortedError))
    return results
