"""A communicator for a solver that runs in this process alone."""

import secrets
from typing import Any

from flintml.comm.auth import Listener
from flintml.comm.sockets import SocketCommunicator, make_unique_id


def lone_rank() -> SocketCommunicator:
    listener = Listener("127.0.0.1")
    keys: dict[str, Any] = {"secret": secrets.token_bytes(32), "unique_id": make_unique_id()}
    return SocketCommunicator(0, [listener.address], listener, timeout=60, **keys)
