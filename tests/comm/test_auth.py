"""A call to a listener that has just gone fails, and does not wait out its deadline."""

import socket

import pytest

from flintml.comm import auth, wire
from tests.comm.attempts import HOST, deadline
from tests.support.ranks import on_threads

TCP_REPAIR = 19  # A socket in this mode closes without a word.


def test_a_call_that_is_given_the_port_it_calls_is_refused(monkeypatch):
    with socket.create_server((HOST, 0)) as server:
        address = server.getsockname()
    monkeypatch.setattr(wire, "configure", lambda sock: sock.bind(address))
    with pytest.raises(ConnectionRefusedError):
        wire.connect(address, deadline())


def test_a_call_that_the_other_end_forgets_is_reset():
    with socket.socket() as sock:
        try:
            sock.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
        except OSError:
            pytest.skip("not run: dropping a connection silently needs CAP_NET_ADMIN")

    def forget():
        with server.accept()[0] as sock:
            sock.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)

    def call():
        with pytest.raises(ConnectionResetError):
            auth.dial(server.getsockname(), b"key", deadline())

    with socket.create_server((HOST, 0)) as server:
        on_threads(lambda side: side(), [forget, call])
