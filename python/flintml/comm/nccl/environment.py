"""NCCL's settings, and the one that flintml chooses: the network interface."""

import contextlib
import ctypes
import ipaddress
import os
import socket
from collections.abc import Iterator
from pathlib import Path

_INTERFACE = "NCCL_SOCKET_IFNAME"
_SYSTEM_FILE = "/etc/nccl.conf"
# Where the address lies in a sockaddr_in and in a sockaddr_in6.
_ADDRESS_BYTES: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


class _IfAddrs(ctypes.Structure):
    """The start of Linux's ``struct ifaddrs``."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.c_void_p),
    )


def read_setting(name: str) -> str:
    """An NCCL setting, from the environment, the user's file or the system's. Empty if unset."""
    if name in os.environ:
        return os.environ[name].strip()
    own_file = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    for path in (own_file, _SYSTEM_FILE):
        with contextlib.suppress(OSError):
            for line in Path(path).read_text(errors="replace").splitlines():
                if line.startswith(f"{name}="):
                    return line.partition("=")[2].strip()
    return ""


def use_interface_of(address: str) -> None:
    """Have NCCL use the network interface that has this address, unless the user chose one.

    Left alone, NCCL may pick an interface on which the other executors cannot be reached.

    It reads the setting once per process, so a reused worker keeps the choice of its first fit.
    """
    if not read_setting(_INTERFACE) and (name := find_interface(address)):
        os.environ[_INTERFACE] = f"={name}"  # Without the sign, eth1 would also match eth10.


def find_interface(address: str) -> str | None:
    """The name of the network interface that has this address."""
    wanted = ipaddress.ip_address(address.partition("%")[0])
    if wanted.is_loopback:  # All of 127.0.0.0/8 is there, though only one address is listed.
        return "lo"
    return next((name for name, packed in _list_addresses() if packed == wanted.packed), None)


def _list_addresses() -> Iterator[tuple[str, bytes]]:
    libc = ctypes.CDLL(None)
    first = ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)) != 0:
        return
    try:
        at = first.value
        while at:
            entry = _IfAddrs.from_address(at)
            family = entry.address and ctypes.c_ushort.from_address(entry.address).value
            if span := _ADDRESS_BYTES.get(family):
                yield os.fsdecode(entry.name), ctypes.string_at(entry.address, span.stop)[span]
            at = entry.next
    finally:
        libc.freeifaddrs(first)
