"""What only the socket back end promises: its shape, and whom its listeners let in."""

import collections
import contextlib
import math
import queue
import select
import socket
import ssl
import struct
import threading

import numpy as np
import psutil
import pytest

from flintml.comm import auth, wire
from flintml.comm.base import AbortedError
from flintml.comm.sockets import SocketCommunicator
from tests.comm.attempts import TIMEOUT, deadline, framed, read_until_dropped
from tests.support.ranks import on_threads, run_ranks, socket_group

KEY = b"the key"


@pytest.fixture
def listener():
    with contextlib.closing(auth.Listener("127.0.0.1")) as listener:
        yield listener


def pair(listeners, secrets=(KEY, KEY), ids=(b"id", b"id")):
    addresses = [listener.address for listener in listeners]
    return [
        SocketCommunicator(rank, addresses, listener, secret=secret, unique_id=id, timeout=TIMEOUT)
        for rank, (listener, secret, id) in enumerate(zip(listeners, secrets, ids, strict=True))
    ]


def count_ranks(comm):
    return comm.allreduce(np.array(1))


@pytest.mark.parametrize("size", [4, 13, 32])
@pytest.mark.parametrize("call", ["allreduce", "broadcast"])
def test_no_rank_is_the_center_of_a_star(monkeypatch, size, call):
    array = np.ones(1 << 15)
    sent, used = collections.Counter(), collections.defaultdict(set)
    transfer = wire.transfer

    def count(deadline, send=None, receive=None):
        if send is not None and sum(map(len, send[1])) > 1000:  # no handshakes
            sent[threading.current_thread()] += sum(map(len, send[1]))
            used[threading.current_thread()].add(send[0])
        transfer(deadline, send, receive)

    monkeypatch.setattr(wire, "transfer", count)
    run_ranks(size, lambda comm: getattr(comm, call)(array))
    logarithm = math.ceil(math.log2(size))
    assert max(map(len, used.values())) <= logarithm
    assert max(sent.values()) < 3 * array.nbytes


@pytest.mark.parametrize("differs", ["secrets", "ids"])
def test_a_rank_of_another_group_is_refused_unparsed(monkeypatch, differs):
    parsed = []
    monkeypatch.setattr(wire, "receive_message", lambda *args: parsed.append(args))

    def work(comm):
        with comm, pytest.raises(AbortedError):
            count_ranks(comm)

    listeners = [auth.Listener("127.0.0.1") for _ in range(2)]
    on_threads(work, pair(listeners, **{differs: (b"one", b"other")}))
    assert not parsed


def test_only_a_caller_with_the_key_is_handled(listener):
    handled = queue.SimpleQueue()
    listener.serve(KEY, lambda sock: handled.put(sock.getpeername()))
    with pytest.raises(ConnectionError):
        auth.dial(listener.address, b"another key", deadline())
    with auth.dial(listener.address, KEY, deadline()) as sock:
        assert handled.get(timeout=TIMEOUT) == sock.getsockname()
    assert handled.empty()


def test_a_caller_that_trusts_any_listener_and_has_no_key_is_not_handled(listener):
    handled = []
    listener.serve(KEY, handled.append)
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    sock = context.wrap_socket(socket.create_connection(listener.address, TIMEOUT))
    with sock, pytest.raises(OSError, match="CERTIFICATE_REQUIRED"):
        sock.recv(1)
    assert not handled


@pytest.mark.parametrize(("host", "encrypted"), [("127.0.0.1", False), ("127.0.0.2", True)])
def test_only_a_connection_between_two_addresses_stays_encrypted(host, encrypted):
    with contextlib.closing(auth.Listener(host)) as listener:
        listener.serve(KEY, lambda sock: wire.send_bytes(sock, b"a row of numbers", deadline()))
        with auth.dial(listener.address, KEY, deadline()) as sock:
            wire.wait([(sock, select.POLLIN)], deadline())
            on_the_wire = socket.socket.recv(sock, 99, socket.MSG_PEEK)
            assert wire.receive_bytes(sock, 16, deadline()) == b"a row of numbers"
    assert (b"row" not in on_the_wire) is encrypted


def test_an_address_of_another_machine_is_given_out_and_not_bound():
    with contextlib.closing(auth.Listener("192.0.2.200", behind="127.0.0.1")) as listener:
        listener.serve(KEY, lambda sock: None)
        assert listener.address[0] == "192.0.2.200"
        auth.dial(("127.0.0.1", listener.address[1]), KEY, deadline()).close()


def test_garbage_does_not_harm_a_group(listener):
    def work(comm):
        with comm:
            for garbage in [b"", b"short", b"\xff" * 4096, framed(b'{"rank": 1}') * 9]:
                if comm.rank == 0:
                    with socket.create_connection(listener.address) as sock:
                        sock.sendall(garbage)
                        with contextlib.suppress(OSError):
                            sock.shutdown(socket.SHUT_WR)
                        assert len(read_until_dropped(sock)) <= 32
                assert count_ranks(comm) == 2

    on_threads(work, pair([listener, auth.Listener("127.0.0.1")]))


def test_silent_callers_do_not_keep_a_peer_out(listener, monkeypatch):
    monkeypatch.setattr(auth, "_MAX_UNAUTHENTICATED", 4)
    with contextlib.ExitStack() as stack:
        comms = [stack.enter_context(c) for c in pair([listener, auth.Listener("127.0.0.1")])]
        silent = [stack.enter_context(socket.create_connection(listener.address)) for _ in range(9)]
        assert on_threads(count_ranks, comms) == [2, 2]
        assert len(read_until_dropped(silent[0])) <= 32


def test_a_silent_caller_is_dropped_in_time(listener, monkeypatch):
    monkeypatch.setattr(auth, "_HANDSHAKE_SECONDS", 0.1)
    listener.serve(KEY, lambda sock: None)
    with socket.create_connection(listener.address) as sock:
        assert read_until_dropped(sock) == b""


BAD_MESSAGES = {
    "oversized": (struct.pack("<I", wire.MAX_MESSAGE_BYTES + 1), "refused a message of"),
    "truncated": (framed(b'{"rank": 1}')[:-1], "closed the connection"),
    "not JSON": (framed(b"\xff\x00\x80"), "not a JSON object"),
    "not an object": (framed(b"[1]"), "not a JSON object"),
    "too deep": (framed(b"[" * 20_000), "not a JSON object"),
}


@pytest.mark.parametrize(("data", "complaint"), BAD_MESSAGES.values(), ids=BAD_MESSAGES)
def test_a_bad_message_is_a_connection_error(data, complaint):
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.sendall(data)
    with ours, pytest.raises(ConnectionError, match=complaint):
        wire.receive_message(ours, deadline())


def test_a_bad_hello_with_the_right_key_does_not_harm_a_group(listener, monkeypatch):
    keys, serve = [], listener.serve
    monkeypatch.setattr(listener, "serve", lambda key, to: (keys.append(key), serve(key, to)))
    hellos = [b"{}", b'{"rank": "1"}', b'{"rank": -1}', b'{"rank": 0}', b'{"rank": 2}']
    bad = [data for data, _ in BAD_MESSAGES.values()] + [framed(hello) for hello in hellos]

    def assert_dropped(data):
        with auth.dial(listener.address, keys[0], deadline()) as sock:
            wire.send_bytes(sock, data, deadline())
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_WR)
            assert read_until_dropped(sock) == b""

    first, second = pair([listener, auth.Listener("127.0.0.1")])
    with first, second:
        for data in bad:
            assert_dropped(data)
        assert on_threads(count_ranks, [first, second]) == [2, 2]
        assert_dropped(framed(b'{"rank": 1}'))  # That rank has its connection already.
        assert on_threads(count_ranks, [first, second]) == [2, 2]


def test_a_listener_binds_only_the_given_address(listener):
    bound = [
        tuple(sock.laddr)
        for sock in psutil.Process().net_connections("tcp")
        if sock.status == psutil.CONN_LISTEN and sock.laddr.port == listener.address[1]
    ]
    assert bound == [("127.0.0.1", listener.address[1])]


def test_a_group_works_over_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")
    results = run_ranks(3, count_ranks, make_group=lambda *args: socket_group(*args, host="::1"))
    assert results == [3, 3, 3]


@pytest.mark.parametrize("size", [8, 11])
def test_a_broadcast_in_halves_comes_whole_from_every_root(size):
    arrays = np.random.default_rng(0).random((size, 5001))

    def work(comm):
        return [comm.broadcast(arrays[comm.rank], root) for root in range(size)]

    for results in run_ranks(size, work):
        np.testing.assert_array_equal(results, arrays)
