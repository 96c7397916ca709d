"""Finds libnccl, and declares the functions and structures that flintml uses."""

import ctypes
import functools
import importlib.util
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

from flintml.comm.nccl.environment import read_setting
from flintml.errors import FlintError

SUCCESS, SYSTEM_ERROR, REMOTE_ERROR, IN_PROGRESS, TIMEOUT = 0, 2, 6, 7, 8
DTYPES = {
    name: code
    for code, name in enumerate(
        ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
    )
}
REDUCTIONS = {"sum": 0, "max": 2, "min": 3}

_FILE = "libnccl.so.2"
_CONFIG_VERSION = 21700
# Before 2.19, abort works only on the thread that made the calls, and 2.26 ends more hangs in it.
_OLDEST = 22600
_UNSET = -(2**31)
_INSTALL = "Install flintml[cuda12] or flintml[cuda13], whichever matches the driver."


class NcclStartError(FlintError):
    """NCCL could not connect the ranks. Sockets still may."""


class UniqueId(ctypes.Structure):
    """``ncclUniqueId``."""

    _fields_ = (("data", ctypes.c_ubyte * 128),)  # c_char would end at the first zero


class Config(ctypes.Structure):
    """``ncclConfig_t`` as in 2.17. Later releases only append, and fill in their defaults."""

    _fields_ = (
        ("size", c_size_t),
        ("magic", c_uint),
        ("version", c_uint),
        ("blocking", c_int),
        ("cgaClusterSize", c_int),
        ("minCTAs", c_int),
        ("maxCTAs", c_int),
        ("netName", c_char_p),
    )

    @classmethod
    def non_blocking(cls) -> "Config":
        return cls(ctypes.sizeof(cls), 0xCAFEBEEF, _CONFIG_VERSION, 0, _UNSET, _UNSET, _UNSET, None)


_COMM = _STREAM = _BUFFER = c_void_p
_ARGUMENTS: dict[str, list[type]] = {
    "ncclGetVersion": [POINTER(c_int)],
    "ncclGetUniqueId": [POINTER(UniqueId)],
    "ncclCommInitRankConfig": [POINTER(_COMM), c_int, UniqueId, c_int, POINTER(Config)],
    "ncclCommGetAsyncError": [_COMM, POINTER(c_int)],
    "ncclAllReduce": [_BUFFER, _BUFFER, c_size_t, c_int, c_int, _COMM, _STREAM],
    "ncclBroadcast": [_BUFFER, _BUFFER, c_size_t, c_int, c_int, _COMM, _STREAM],
    "ncclSend": [_BUFFER, c_size_t, c_int, c_int, _COMM, _STREAM],
    "ncclRecv": [_BUFFER, c_size_t, c_int, c_int, _COMM, _STREAM],
    "ncclGroupStart": [],
    "ncclGroupEnd": [],
    "ncclCommFinalize": [_COMM],
    "ncclCommDestroy": [_COMM],
    "ncclCommAbort": [_COMM],
    "ncclGetErrorString": [c_int],
    "ncclGetLastError": [_COMM],
}


def find_version() -> str:
    """The version of the NCCL that a fit would use. Raises if there is none that it can."""
    if read_setting("NCCL_COMM_BLOCKING") == "1":
        raise FlintError(
            "NCCL_COMM_BLOCKING=1 would make NCCL wait without a limit for a rank that has died. "
            "Unset it in the executors' environment."
        )
    code = c_int()
    load().ncclGetVersion(code)
    if code.value < _OLDEST:
        raise FlintError(
            f"This NCCL (version code {code.value}) is older than 2.26, so it could hang when a "
            f"fit is aborted. {_INSTALL}"
        )
    return f"{code.value // 10_000}.{code.value // 100 % 100}.{code.value % 100}"


def make_unique_id() -> bytes:
    """A new group's id. It names a port that NCCL opens in this process, and serves only once."""
    unique_id = UniqueId()
    if (result := load().ncclGetUniqueId(unique_id)) != SUCCESS:
        raise NcclStartError(f"NCCL could not open its port: {describe(result)}")
    return bytes(unique_id)


def describe(result: int) -> str:
    """The text of an NCCL error code, with a remedy."""
    kind = load().ncclGetErrorString(result)
    detail = load().ncclGetLastError(None)
    cause = b": ".join(filter(None, [kind, detail])).decode(errors="replace").strip(". \n")
    interface = read_setting("NCCL_SOCKET_IFNAME") or "unset"
    return (
        f"{cause}. Set NCCL_DEBUG=INFO on the executors for its own account, and check that they "
        f"reach each other on any port of NCCL_SOCKET_IFNAME (now {interface})."
    )


@functools.cache
def load() -> ctypes.CDLL:
    """Load libnccl, once, and declare its functions."""
    try:
        library = ctypes.CDLL(_locate())
        for name, arguments in _ARGUMENTS.items():
            getattr(library, name).argtypes = arguments
    except (OSError, AttributeError) as error:
        raise FlintError(f"NCCL cannot be loaded ({error}). {_INSTALL}") from error
    library.ncclGetErrorString.restype = library.ncclGetLastError.restype = c_char_p
    return library


def _locate() -> str:
    """The path of libnccl in NVIDIA's wheel, or else its bare name for the system's loader."""
    try:
        wheel = importlib.util.find_spec("nvidia.nccl")
    except ImportError:
        return _FILE
    paths = (
        Path(folder, "lib", _FILE) for folder in (wheel and wheel.submodule_search_locations) or ()
    )
    return next((str(path) for path in paths if path.exists()), _FILE)
