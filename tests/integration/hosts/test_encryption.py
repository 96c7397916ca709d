"""On a cluster with Spark's encryption on."""

import contextlib
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from flintml.comm import auth
from flintml.comm.deadline import Deadline
from flintml.knn import NearestNeighbors
from flintml.spark.backend import backend_of
from flintml.spark.encryption import encrypts_disks
from testbed.network import SWITCH
from tests.integration.faults import fits
from tests.integration.faults.inject import Fault, planted

# Writes every frame that crosses the test's own switch.
CAPTURE = """
import socket, sys
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)) as wire:
    wire.setsockopt(socket.SOL_SOCKET, 33, 1 << 28)  # SO_RCVBUFFORCE
    with open(sys.argv[1], "wb", buffering=0) as file:
        print(flush=True)
        while True:
            file.write(wire.recv(1 << 17))
"""


@pytest.fixture(scope="module")
def df(spark):
    if not encrypts_disks(backend_of(spark).setting):
        pytest.skip("not run: it needs ci/cluster --encrypted")
    return fits.rows(spark)


@pytest.fixture(scope="module")
def rows_in(df):
    """How many of the rows some bytes hold, in either precision."""
    x = np.array([row.features for row in df.collect()])
    forms = [(row.tobytes(), row.astype(np.float32).tobytes()) for row in x[10::10]]
    return lambda data: sum(any(form in data for form in own) for own in forms)


@contextlib.contextmanager
def captured(hosts, path):
    command = [*hosts.network.inside(SWITCH), sys.executable, "-c", CAPTURE, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as capture:
        capture.stdout.readline()
        try:
            yield
            time.sleep(0.5)
        finally:
            capture.kill()


def test_no_row_crosses_a_link_in_the_clear(hosts, df, rows_in, tmp_path):
    with captured(hosts, tmp_path / "search"):
        found = NearestNeighbors(idCol="id", num_workers=3).fit(df).kneighbors(df)[2]
        assert found.count() == 3000
    data = (tmp_path / "search").read_bytes()
    assert len(data) > 3000 * 24 and rows_in(data) == 0

    with captured(hosts, tmp_path / "plain"), socket.socket(type=socket.SOCK_DGRAM) as sock:
        row = np.array(df.where("id = 10").first().features)
        sock.sendto(row.tobytes(), (hosts.network.address("master"), 9))
    assert rows_in((tmp_path / "plain").read_bytes()) == 1  # So the capture would show one.


def test_spills_hold_no_row_and_strangers_are_turned_away(
    hosts, df, rows_in, configure, shared_path
):
    def look():
        rank = plan.wait_for_victim()
        files = [path for path in Path(f"/proc/{rank.pid}/fd").iterdir() if path.is_file()]
        spills = [path.read_bytes() for path in files if "(deleted)" in str(path.readlink())]
        table = Path(f"/proc/{rank.pid}/net/tcp").read_text().splitlines()[1:]
        inodes = {str(path.readlink()) for path in Path(f"/proc/{rank.pid}/fd").iterdir()}
        (port,) = (
            int(fields[1].partition(":")[2], 16)
            for fields in map(str.split, table)
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in inodes
        )
        address = hosts.network.address(hosts.host_of(rank.pid)), port
        with pytest.raises(ConnectionRefusedError, match="key"):
            auth.dial(address, b"another fit's key", Deadline(5, "in a test"))
        return b"".join(spills)

    expected = fits.kmeans(num_workers=3).fit(df)
    configure(memoryPerRank="1k")
    with ThreadPoolExecutor(1) as pool, planted(shared_path, Fault("dawdle", 1, "solve")) as plan:
        looking = pool.submit(look)
        model = fits.kmeans(num_workers=3).fit(df)
    spilled = looking.result()
    assert len(spilled) >= 900 * 24 and rows_in(spilled) == 0
    assert model.fit_report.attempts == 1
    fits.assert_same(model, expected)


@pytest.mark.classic
def test_no_row_goes_to_sparks_checkpoint_folder(spark, df, shared_path):
    spark.sparkContext.setCheckpointDir(str(shared_path))
    assert NearestNeighbors(num_workers=3).fit(df).kneighbors(df)[2].count() == 3000
    assert not list(shared_path.rglob("part-*"))
