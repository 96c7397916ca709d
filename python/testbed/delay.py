"""Links that delay packets, since many kernels lack ``netem``. Arguments: SECONDS HOST...

For each host it makes two TAP devices, and copies frames between them until its input closes.
"""

import contextlib
import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

_SET_INTERFACE, _SET_OFFLOAD = 0x400454CA, 0x400454D0
_TAP_WITH_OFFLOAD_HEADERS = 0x0002 | 0x1000 | 0x4000
_CHECKSUMS_AND_SEGMENTS = 0x01 | 0x02  # Frames of 64 KB keep this process's share of a core low.
_FRAME_BYTES = 1 << 17


def _open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, _SET_INTERFACE, struct.pack("16sH", name.encode(), _TAP_WITH_OFFLOAD_HEADERS))
    fcntl.ioctl(tap, _SET_OFFLOAD, _CHECKSUMS_AND_SEGMENTS)
    return tap


def main(seconds: float, hosts: list[str]) -> None:
    routes: dict[int, tuple[int, float]] = {}  # from a device: to which, and after how long
    for host in hosts:
        inner, outer = _open_tap(f"in-{host}"), _open_tap(f"to-{host}")
        routes |= {inner: (outer, seconds), outer: (inner, 0.0)}
    print(flush=True)
    waiting: deque[tuple[float, int, bytes]] = deque()
    while True:
        pause = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
        for source in select.select([sys.stdin.fileno(), *routes], [], [], pause)[0]:
            if source not in routes:
                return
            target, delay = routes[source]
            frame = os.read(source, _FRAME_BYTES)
            if delay:
                waiting.append((time.monotonic() + delay, target, frame))
            else:
                _send(target, frame)
        while waiting and waiting[0][0] <= time.monotonic():
            _send(*waiting.popleft()[1:])


def _send(tap: int, frame: bytes) -> None:
    with contextlib.suppress(OSError):  # Its other end is not up yet.
        os.write(tap, frame)


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])
