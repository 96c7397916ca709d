"""The NCCL back end. Importing it loads no library."""

from flintml.comm.nccl.communicator import NcclCommunicator
from flintml.comm.nccl.environment import use_interface_of
from flintml.comm.nccl.library import NcclStartError, find_version, make_unique_id

__all__ = [
    "NcclCommunicator",
    "NcclStartError",
    "find_version",
    "make_unique_id",
    "use_interface_of",
]
