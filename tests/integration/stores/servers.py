"""Real MinIO and SeaweedFS servers on loopback, each with one bucket."""

import contextlib
import socket
import subprocess
import time
import urllib.request
from http.client import HTTPException
from pathlib import Path

from testbed.s3 import CLASS_PATH, INSTALLED, MINIO_VARIABLES, SECRET, USER, client_settings

HOST = "127.0.0.1"


@contextlib.contextmanager
def serving(folder):
    """Yields Spark's settings for ``s3a://on-minio`` and ``s3a://on-seaweedfs``."""
    assert (INSTALLED / "jars").exists(), "Run ci/stores first, which installs the servers."
    with contextlib.ExitStack() as stack:
        ports = iter(_free_ports(9))
        seaweedfs = stack.enter_context(_seaweedfs(folder / "seaweedfs", ports))
        minio = stack.enter_context(_minio(folder / "minio", next(ports)))
        more = {"bucket.on-seaweedfs.endpoint": seaweedfs, "buffer.dir": str(folder / "buffer")}
        yield client_settings(minio, **more) | {"spark.driver.extraClassPath": CLASS_PATH}


@contextlib.contextmanager
def _minio(folder, port):
    (folder / "data/on-minio").mkdir(parents=True)
    arguments = "minio", "server", "--address", f"{HOST}:{port}", "data"
    with _running(folder, arguments, MINIO_VARIABLES) as wait_for:
        wait_for("GET", f"http://{HOST}:{port}/minio/health/cluster")
        yield f"http://{HOST}:{port}"


@contextlib.contextmanager
def _seaweedfs(folder, ports):
    folder.mkdir()
    parts = "master", "volume", "filer", "s3"
    port = {f"{part}.port{kind}": next(ports) for part in parts for kind in ("", ".grpc")}
    options = port | {
        "ip": HOST,
        "ip.bind": HOST,
        "dir": ".",
        "master.telemetry": "false",
        "master.peers": "none",  # It then waits for no election.
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "filer": "true",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    arguments = "weed", "server", *(f"-{name}={value}" for name, value in options.items())
    variables = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": SECRET}
    try:
        with _running(folder, arguments, variables) as wait_for:
            wait_for("POST", f"http://{HOST}:{port['filer.port']}/buckets/on-seaweedfs/")
            wait_for("GET", f"http://{HOST}:{port['s3.port']}/status")
            yield f"http://{HOST}:{port['s3.port']}"
    finally:
        for part in parts:  # No option moves these.
            number = port[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{number}.sock").unlink(missing_ok=True)


@contextlib.contextmanager
def _running(folder, arguments, variables):
    """Yields a function that repeats a request until the server accepts it."""
    direct, log = urllib.request.build_opener(urllib.request.ProxyHandler({})), folder / "log"

    def wait_for(method, url):
        deadline = time.monotonic() + 120
        while server.poll() is None and time.monotonic() < deadline:
            request = urllib.request.Request(url, method=method)
            with contextlib.suppress(OSError, HTTPException), direct.open(request, timeout=30):
                return
            time.sleep(0.2)
        raise AssertionError(f"{arguments[0]} did not start:\n{log.read_text()[-3000:]}")

    command = [INSTALLED / "servers/bin" / arguments[0], *arguments[1:]]
    environment = variables | {"HOME": str(folder)}  # None of the user's keys or settings.
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
    try:
        yield wait_for
    finally:
        server.kill()
        server.wait()


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
