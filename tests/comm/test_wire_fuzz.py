"""Bad messages are turned away quickly and with bounded memory, and a running fit is unharmed."""

import contextlib
import json
import socket
import struct
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from flintml.comm import auth, frames, wire
from flintml.comm.base import AbortedError, MismatchError
from flintml.comm.recorder import Call
from flintml.compute.block import Block
from flintml.compute.cpu.shard import CpuShard
from flintml.solvers.base import Checkpoint
from flintml.solvers.kmeans import KMeansSettings, fit_kmeans
from tests.comm.attempts import HOST, TIMEOUT, deadline, framed, read_until_dropped, run
from tests.support.allocations import tracing
from tests.support.ranks import on_threads, run_ranks, socket_group

QUICKLY = 5  # seconds: far below every limit after which a silent caller is dropped anyway
MEMORY = 3 << 20  # less than the longest message that may be announced

pytestmark = [
    pytest.mark.timeout(6 * TIMEOUT),
    pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning"),
]
seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)


@contextlib.contextmanager
def quickly_and_in_bounded_memory():
    begun = time.monotonic()
    tracemalloc.clear_traces()
    yield
    assert 0 < tracemalloc.get_traced_memory()[1] < MEMORY
    assert time.monotonic() - begun < QUICKLY


@pytest.fixture
def listeners(start, monkeypatch):
    """The addresses and keys of a coordinator and two ranks, which fit until the test ends."""
    served, serve, kept = [], auth.Listener.serve, []

    def note_and_serve(listener, key, handle):
        served.append((listener.address, key))
        serve(listener, key, handle)

    shards = [CpuShard([Block(x)]) for x in np.random.default_rng(0).normal(size=(2, 100, 3))]
    first_centers = Checkpoint(0, np.inf, np.eye(3))  # Drawing them would take more than MEMORY.

    def fit(comm, progress=lambda *_: None):
        return fit_kmeans(shards[comm.rank], comm, KMeansSettings(3), progress, first_centers)

    run_ranks(1, fit)  # Compiling under the tracer would be slow.
    monkeypatch.setattr(auth.Listener, "serve", note_and_serve)
    coordinator = start(2, keep=kept.append, timeout=3 * TIMEOUT)
    undisturbed, over = threading.Event(), threading.Event()

    def work(session, task):
        def progress(iteration, objective, state):
            session.progress(iteration, objective)
            time.sleep(0.005)

        models = []
        with session.join(session.meet(100, 3)) as comm:
            while len(models) < 2 or not comm.allreduce(np.array(over.is_set())):
                models.append(fit(comm, progress).predictor.centers.tobytes())
                undisturbed.set()
        return set(models)

    with tracing(), ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(run, coordinator, work)
        try:
            assert undisturbed.wait(4 * TIMEOUT)
            yield served
        finally:
            over.set()
    assert (coordinator.root_cause, coordinator.secondary_error, kept) == (None, None, [])
    first, second = fitting.result()
    assert len(first) == 1 and first == second


def announce(lengths):
    """A length, and a body that falls short of it."""
    return st.builds(lambda n, body: struct.pack("<I", n) + body, lengths, st.binary(max_size=99))


def encoded(value):
    return framed(json.dumps(value).encode())


def cut_short(data):
    return st.integers(0, len(data) - 1).map(lambda length: data[:length])


HELLO = encoded({"type": "hello", "task": 1, "host": HOST, "rank": 1})
CHECKPOINT = encoded({"type": "checkpoint"})
not_a_rank = st.one_of(
    st.none(),
    st.floats(),
    st.sampled_from(["0", [0], {}]),
    st.integers().filter(lambda n: not 0 <= n < 2),
)
# Whether the caller proves the key, what it sends, and whether it then stops sending for good.
BAD_CALLS = {
    "unauthenticated": (False, st.binary(min_size=64, max_size=4096) | st.just(2 * HELLO), False),
    "truncated proof": (False, st.binary(max_size=63), True),
    "truncated": (True, cut_short(HELLO) | announce(st.integers(100, 4 << 20)), True),
    "truncated checkpoint": (
        True,
        announce(st.integers(100, wire.MAX_BULK_BYTES)).map(CHECKPOINT.__add__),
        True,
    ),
    "oversized": (True, announce(st.integers(wire.MAX_MESSAGE_BYTES + 1, 2**32 - 1)), False),
    "oversized checkpoint": (
        True,
        announce(st.integers(wire.MAX_BULK_BYTES + 1, 2**32 - 1)).map(CHECKPOINT.__add__),
        False,
    ),
    "malformed": (
        True,
        st.binary(max_size=200).map(framed)
        | not_a_rank.map(lambda n: encoded({"type": "hello", "task": n, "host": HOST, "rank": n})),
        False,
    ),
}


@pytest.mark.parametrize(("proves", "messages", "stops"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_a_bad_caller_is_dropped_and_the_fit_goes_on(listeners, proves, messages, stops):
    def call(address, key):
        return auth.dial(address, key, deadline()) if proves else socket.create_connection(address)

    @seeded
    @given(st.sampled_from(range(3)), messages)
    def check(target, data):
        with quickly_and_in_bounded_memory(), call(*listeners[target]) as sock:
            with contextlib.suppress(OSError):  # It may have been dropped already.
                wire.send_bytes(sock, data, deadline())
                if stops:
                    sock.shutdown(socket.SHUT_WR)
            assert len(read_until_dropped(sock)) <= (0 if proves else 32)  # only an alert

    check()


# For each, a call that expects rows of three float64, and its header.
COLLECTIVES = {
    "allreduce": (lambda comm: comm.allreduce(np.ones(3)), Call(1, "allreduce(sum)", "float64", 3)),
    "broadcast": (lambda comm: comm.broadcast(np.ones(3)), Call(1, "broadcast(0)", "float64", 3)),
    "sendrecv": (
        lambda comm: comm.sendrecv(np.ones((1, 3)), 0, 0),
        Call(0, "sendrecv", "float64", 3),
    ),
}


@pytest.mark.parametrize(("collective", "call"), COLLECTIVES.values(), ids=COLLECTIVES)
def test_the_size_in_a_collectives_header_is_not_trusted(collective, call):
    @settings(seeded, max_examples=25)
    @given(st.integers(-(2**63), 2**63 - 1).filter(lambda size: size not in (0, 24)))
    @example(-24)
    @example(8)
    @example(25)
    @example(24 << 24)
    @example(24 << 56)
    def check(size):
        liar, victim = socket_group(2, TIMEOUT)
        # Any number of whole rows may be announced to sendrecv. These never come.
        plausible = call.operation == "sendrecv" and size > 0 and size % 24 == 0
        error, text = (AbortedError, "lost rank 0") if plausible else (MismatchError, f"{size:,} b")

        def lie():
            [sock] = liar._mesh.links([1], deadline())
            wire.send_bytes(sock, frames.pack_header(call, size) + bytes(25), deadline())
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_WR)

        def listen():
            with pytest.raises(error, match=text):
                collective(victim)

        with liar, victim, tracing(), quickly_and_in_bounded_memory():
            on_threads(lambda side: side(), [lie, listen])

    check()
