"""A standalone Spark cluster whose hosts each have their own address, name and disk."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyspark

from testbed import s3
from testbed.network import Network, private_network

VARIABLE = "FLINTML_CLUSTER"  # On every host, it names the cluster's folder.
CONNECT_URL = "sc://connect:15002"
BUCKET = "s3a://bucket"
ENCRYPTION = {
    "spark.authenticate": "true",
    "spark.network.crypto.enabled": "true",
    "spark.io.encryption.enabled": "true",
}

_MASTER_URL = "spark://master:7077"
_SPARK_HOME = Path(pyspark.__file__).parent
_START_SECONDS = 180
_BECOME_HOST = """
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/disks/$1" "$2/disk"
shift 2
exec "$@"
"""


@dataclass(frozen=True)
class Cluster:
    """A running cluster. Only its ``folder`` and the installed software are on every host."""

    folder: Path
    network: Network

    @classmethod
    def current(cls) -> "Cluster":
        """The cluster that this process runs on."""
        folder = Path(os.environ[VARIABLE])
        return cls(folder, Network(**json.loads((folder / "network.json").read_text())))

    @property
    def workers(self) -> list[str]:
        return [host for host in self.network.hosts if host.startswith("worker")]

    def host_of(self, process: int) -> str:
        return next(host for host in self.network.hosts if process in self.network.processes(host))

    def start(self, host: str, command: Sequence[Any], **options: Any) -> subprocess.Popen:
        """Start a command on a host, whose Spark settings are the cluster's."""
        disk = str(self.folder / "disk")
        java = os.environ.get("JAVA_TOOL_OPTIONS", "")
        environment = {
            **os.environ,
            VARIABLE: str(self.folder),
            "JAVA_TOOL_OPTIONS": f"{java} -Djava.io.tmpdir={disk} -XX:-UsePerfData",
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_CONF_DIR": str(self.folder),
            "SPARK_HOME": str(_SPARK_HOME),
            "SPARK_LOCAL_HOSTNAME": host,
            "SPARK_LOCAL_IP": self.network.address(host),
            "SPARK_SCALA_VERSION": "2.12" if pyspark.__version__ < "4" else "2.13",
            "TMPDIR": disk,
            **options.pop("env", {}),
        }
        direct = {name: text for name, text in environment.items() if "proxy" not in name.lower()}
        become = "unshare", "--mount", "--uts", "sh", "-ec", _BECOME_HOST, "sh", host, self.folder
        whole = [*self.network.inside(host), *map(str, (*become, *command))]
        return subprocess.Popen(whole, env=direct, **options)

    def serve(self, host: str, command: Sequence[Any], **env: str) -> None:
        """Start a host's server, which logs to the cluster's folder."""
        with self._log_of(host).open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.start(host, command, cwd=self.folder, env=env, start_new_session=True, **streams)

    def start_worker(self, host: str, advertised: str | None = None) -> None:
        """``advertised`` is an address that leads to the host, but is not its own."""
        options = (
            "--cores",
            1,
            "--work-dir",
            self.folder / "disk/work",
            "--host",
            advertised or host,
        )
        self.serve(host, _daemon("worker.Worker", *options, _MASTER_URL))

    def wait_for(self, host: str, words: str) -> None:
        """Wait until a host's server has logged these words."""
        limit = time.monotonic() + _START_SECONDS
        while words not in (log := self._log_of(host).read_text()):
            if time.monotonic() > limit:
                raise TimeoutError(f"The server on {host} did not start:\n{log[-3000:]}")
            time.sleep(0.1)

    def kill(self, host: str) -> None:
        """End every process on a host."""
        while processes := self.network.processes(host):
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)

    def _log_of(self, host: str) -> Path:
        return self.folder / f"{host}.log"


@contextlib.contextmanager
def running(
    settings: Mapping[str, str],
    workers: int = 3,
    delay: float | None = None,
    servers: Sequence[str] = ("connect", "s3"),
) -> Iterator[Cluster]:
    """Start a master, workers of one core and the other ``servers``, beside a host "driver".

    ``settings`` are for the daemons and every application. The Connect server has dynamic
    allocation unless they say otherwise.
    """
    names = [f"worker{number + 1}" for number in range(workers)]
    hosts = ["driver", "master", *names, *servers]
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="flintml-")))
        cluster = Cluster(folder, cleanup.enter_context(private_network(hosts, delay)))
        _write_files(cluster, settings)
        for host in hosts:
            cleanup.callback(cluster.kill, host)
        cluster.serve("master", _daemon("master.Master", "--host", "master"))
        if "s3" in servers:
            (data := folder / "disks/s3/data").joinpath("bucket").mkdir(parents=True)
            minio = s3.INSTALLED / "servers/bin/minio", "server", "--address", "s3:9000", data
            cluster.serve("s3", minio, HOME=str(folder / "disk"), **s3.MINIO_VARIABLES)
        cluster.wait_for("master", "ALIVE")
        for host in names:
            cluster.start_worker(host)
        if "connect" in servers:
            cluster.serve("connect", _connect_server(settings))
        awaited = {"connect": "Connect server started", "s3": "API:"}
        for host in (*names, *servers):
            cluster.wait_for(host, awaited.get(host, "Successfully registered"))
        yield cluster


def _write_files(cluster: Cluster, settings: Mapping[str, str]) -> None:
    folder, network = cluster.folder, cluster.network
    for path in (folder / "disk", *(folder / "disks" / host for host in network.hosts)):
        path.mkdir(parents=True)
    names = [f"{network.address(host)} {host}\n" for host in network.hosts]
    (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *names]))
    (folder / "network.json").write_text(json.dumps(vars(network)))
    defaults = {
        "spark.master": _MASTER_URL,
        "spark.master.rest.enabled": "false",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    if "spark.authenticate" in settings:
        defaults["spark.authenticate.secret"] = secrets.token_hex(32)
    if "s3" in network.hosts:
        defaults |= s3.client_settings("http://s3:9000", **{"buffer.dir": str(folder / "disk")})
        defaults |= {
            f"spark.{side}.extraClassPath": s3.CLASS_PATH for side in ("driver", "executor")
        }
    lines = [f"{key} {value}\n" for key, value in {**defaults, **settings}.items()]
    (folder / "spark-defaults.conf").write_text("".join(lines))


def _daemon(name: str, *arguments: Any) -> list[Any]:
    return [_SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{name}", *arguments]


def _connect_server(settings: Mapping[str, str]) -> list[Any]:
    dynamic = settings.get("spark.dynamicAllocation.enabled", "true")
    return [
        _SPARK_HOME / "bin/spark-submit",
        "--conf",
        f"spark.dynamicAllocation.enabled={dynamic}",
        "--class",
        "org.apache.spark.sql.connect.service.SparkConnectServer",
        "spark-internal",
    ]
