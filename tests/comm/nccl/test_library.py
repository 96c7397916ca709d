"""The binding against the real library, NCCL's settings, and the stand-in's own checks."""

import ctypes
import importlib.metadata
import importlib.util
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest

from flintml.comm import nccl
from flintml.comm.nccl import environment, library
from flintml.errors import FlintError
from tests.support.standins.nccl import read_log

INTERFACE = "NCCL_SOCKET_IFNAME"


@pytest.fixture
def unset(tmp_path, monkeypatch):
    """No setting of NCCL's anywhere. The result is the folder of its two files."""
    monkeypatch.setattr(environment, "_SYSTEM_FILE", str(tmp_path / "nccl.conf"))
    others = {name: value for name, value in os.environ.items() if not name.startswith("NCCL_")}
    with mock.patch.dict(os.environ, {**others, "HOME": str(tmp_path)}, clear=True):
        yield tmp_path


@pytest.fixture
def wheel():
    return Path(pytest.importorskip("nvidia.nccl").__path__[0])


def test_the_real_library_loads_and_makes_unique_ids(wheel, unset):
    program = (
        "from flintml.comm import nccl; nccl.use_interface_of('127.0.0.1');"
        "print(nccl.find_version(), nccl.make_unique_id().hex(), nccl.make_unique_id().hex())"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    version, first, second = output.split()
    [package] = [d for d in importlib.metadata.distributions() if "nvidia-nccl" in d.name]
    assert package.version.startswith(version)
    assert len(first) == 2 * 128 and first != second
    assert socket.inet_aton("127.0.0.1") in bytes.fromhex(first)  # where it listens


INIT_WITHOUT_A_GPU = """
from unittest import mock
from flintml.comm import deadline, nccl
nccl.use_interface_of("127.0.0.1")
handle = nccl.handle.Handle(mock.Mock())
try:
    handle.init(nccl.make_unique_id(), 0, 1, deadline.Deadline(60, "for init"))
except Exception as error:
    print(repr(error))
handle.abort("init failed")
handle.wait_until_freed()
"""


def test_the_real_librarys_refusal_is_an_error_in_its_own_words(wheel, unset):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, "-c", INIT_WITHOUT_A_GPU]
    output = subprocess.check_output(command, text=True, timeout=120)
    assert re.match(r"FlintError\(.NCCL failed: unhandled cuda error.*\(now =lo\)", output)


def test_the_binding_agrees_with_the_real_header(wheel, tmp_path):
    facts = {
        "sizeof(ncclUniqueId)": ctypes.sizeof(library.UniqueId),
        "offsetof(ncclConfig_t, splitShare)": ctypes.sizeof(library.Config),
        "NCCL_CONFIG_UNDEF_INT": library.Config.non_blocking().maxCTAs,
        "ncclInProgress": library.IN_PROGRESS,
        "ncclSystemError": library.SYSTEM_ERROR,
        "ncclRemoteError": library.REMOTE_ERROR,
    }
    for name, _ in library.Config._fields_:
        facts[f"offsetof(ncclConfig_t, {name})"] = getattr(library.Config, name).offset
    for name, code in (library.DTYPES | library.REDUCTIONS).items():
        facts[f"nccl{name.capitalize()}"] = code
    handles = set(re.findall(r"\bcuda\w+_t\b", (wheel / "include" / "nccl.h").read_text()))
    stub = ["#include <stddef.h>", *(f"typedef void *{name};" for name in handles)]
    for header in ("cuda_runtime.h", "cuda_fp16.h"):
        (tmp_path / header).write_text("\n".join(stub))
    checks = [f'_Static_assert({name} == {value}, "{name}");' for name, value in facts.items()]
    command = ["gcc", "-fsyntax-only", "-xc", "-", "-I", tmp_path, "-I", wheel / "include"]
    subprocess.run(command, input="\n".join(["#include <nccl.h>", *checks]), text=True, check=True)


@pytest.mark.parametrize("path", ["/nowhere/libnccl.so.2", "libm.so.6"], ids=["none", "another"])
def test_a_library_that_cannot_be_used_is_an_error_with_a_remedy(standin, monkeypatch, path):
    monkeypatch.setattr(library, "_locate", lambda: path)
    with pytest.raises(FlintError, match=rf"cannot be loaded .*{path}.* Install flintml\[cuda12"):
        nccl.find_version()


def test_without_the_wheel_the_systems_library_is_tried(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert library._locate() == "libnccl.so.2"


def test_a_version_that_could_hang_in_an_abort_is_refused(standin, monkeypatch):
    assert nccl.find_version() == "2.28.9"
    monkeypatch.setenv("STANDIN_NCCL_VERSION", "22501")
    with pytest.raises(FlintError, match=r"older than 2\.26"):
        nccl.find_version()


def test_every_address_of_this_machine_is_found_on_its_interface():
    for name, addresses in psutil.net_if_addrs().items():
        for family, address, *_ in addresses:
            if family in (socket.AF_INET, socket.AF_INET6):
                packed = socket.inet_pton(family, address.partition("%")[0])
                assert (name, packed) in environment._list_addresses()


def test_nccl_is_pointed_at_exactly_one_interface_and_stays_there(unset, monkeypatch):
    listed = [("eth10", bytes([192, 0, 2, 10])), ("eth1", bytes([192, 0, 2, 1]))]
    monkeypatch.setattr(environment, "_list_addresses", lambda: listed)
    nccl.use_interface_of("192.0.2.99")
    assert INTERFACE not in os.environ
    for address in ("192.0.2.1", "192.0.2.10"):
        nccl.use_interface_of(address)
        assert os.environ[INTERFACE] == "=eth1"


@pytest.mark.parametrize("place", ["environment", ".nccl.conf", "nccl.conf", "named.conf"])
def test_the_users_interface_is_kept(unset, place):
    if place == "environment":
        os.environ[INTERFACE] = "ib0"
    else:
        (unset / place).write_text(f"#{INTERFACE}=old\nNCCL_DEBUG=WARN\n{INTERFACE}=ib0\n")
    if place == "named.conf":
        os.environ["NCCL_CONF_FILE"] = str(unset / place)
    nccl.use_interface_of("127.0.0.1")
    assert environment.read_setting(INTERFACE) == "ib0"


def init(comm, **changes):
    config = library.Config.non_blocking()
    for name, value in changes.items():
        setattr(config, name, value)
    group = library.UniqueId.from_buffer_copy(nccl.make_unique_id())
    return library.load().ncclCommInitRankConfig(comm, 1, group, 0, config)


MISUSES = {
    "magic": lambda api, comm: init(ctypes.c_void_p(), magic=0),
    "block": lambda api, comm: init(ctypes.c_void_p(), version=21300),
    "not unset": lambda api, comm: init(ctypes.c_void_p(), maxCTAs=0),
    "in progress": lambda api, comm: api.ncclSend(None, 0, 0, 0, comm, None),
    "Abort: already freed": lambda api, comm: api.ncclCommAbort(comm) or api.ncclCommAbort(comm),
    "Finalize: already freed": lambda api, comm: (
        api.ncclCommAbort(comm) or api.ncclCommFinalize(comm)
    ),
}


@pytest.mark.parametrize("complaint", MISUSES)
def test_the_standin_reports_misuse(standin, monkeypatch, tmp_path_factory, complaint):
    """Every test on the stand-in ends by finding none, which would otherwise prove nothing."""
    monkeypatch.setenv("STANDIN_NCCL_LOG", str(log := tmp_path_factory.mktemp("misuse")))
    monkeypatch.setenv("STANDIN_NCCL_INIT_SECONDS", "1000")
    api, comm = library.load(), ctypes.c_void_p()
    assert init(comm) == library.IN_PROGRESS
    assert MISUSES[complaint](api, comm) == 5
    [misuse] = [" ".join(line) for line in read_log(log) if line[0] == "misuse"]
    assert complaint in misuse
    api.ncclCommAbort(comm)
