"""Runs the doctor's checks. None may raise or hang, and each runs only if it can tell more."""

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator

from pyspark.sql import SparkSession

from flintml.cli.doctor.allreduce import check_allreduce
from flintml.cli.doctor.executors import explain, probe_executors
from flintml.cli.doctor.findings import Diagnosis, Finding, Status
from flintml.cli.doctor.probe import Facts, describe_process
from flintml.cli.doctor.rules import driver_findings, executor_findings
from flintml.comm.deadline import Deadline
from flintml.errors import CollectiveTimeoutError, FlintError
from flintml.spark.classic import jar
from flintml.spark.classic.backend import read_conf
from flintml.spark.classic.cluster import Cluster
from flintml.spark.classic.job_monitor import JobMonitor
from flintml.spark.conf import Conf
from flintml.spark.resources.devices import choose_device

_MAX_NAMED = 8


def diagnose(spark: SparkSession | None = None, timeout: float = 120) -> Diagnosis:
    """Check the driver and each executor of ``spark``, or of the active session.

    Print the result, or look at its ``problems``. It runs a few small jobs, and changes no setting.
    ``timeout`` is how many seconds each check may take, waiting for a busy cluster included.
    """
    spark = spark or SparkSession.active()
    if type(spark).__module__.startswith("pyspark.sql.connect"):
        raise FlintError("The doctor does not support Spark Connect. Run it in a classic session.")
    if (context := spark.sparkContext._jsc) is None or context.sc().isStopped():
        raise FlintError("This Spark session has stopped. Check its master, and start a new one.")
    return _Checks(spark, timeout).run()


class _Checks:
    """One run of all checks, which gathers their findings."""

    def __init__(self, spark: SparkSession, timeout: float) -> None:
        self._spark = spark
        self._sc = spark.sparkContext
        self._timeout = timeout
        self._cluster = Cluster(self._sc, timeout=math.inf)  # _check has the deadline.
        self._gpus = int(self._sc.getConf().get("spark.executor.resource.gpu.amount") or 0)
        self._conf = Conf()
        self._diagnosis = Diagnosis()
        self._overall: list[Finding] = []

    def run(self) -> Diagnosis:
        assert self._sc._jvm is not None
        driver = describe_process(self._sc._jvm.System.getProperty("java.version"))
        place = f"driver on {driver['host']} (Spark {self._sc.version}, {self._sc.master})"
        self._diagnosis.places[place] = list(driver_findings(driver))
        with self._check("settings"):
            self._conf = read_conf(self._spark)

        executors: dict[str, Facts] = {}
        with self._check("executors"):
            executors = self._probe_executors(driver)
        if executors:
            with self._check("jar"):
                self._check_jar()
        if executors and all(_can_fit(facts, driver) for facts in executors.values()):
            device = "cpu"  # If the GPUs are at fault, the network can still be checked.
            with self._check("device"):
                device = self._choose_device(executors)
            with self._check("all-reduce"):
                conf = dataclasses.replace(self._conf, device=device)
                self._overall += check_allreduce(self._spark, conf, max(self._cluster.slots(), 1))
        else:
            self._report("note", "all-reduce", "not tried, until the executors are put right")
        self._diagnosis.places["application"] = self._overall
        return self._diagnosis

    def _probe_executors(self, driver: Facts) -> dict[str, Facts]:
        # A GPU that Spark did not give to this application is not ours to try.
        gpus = 0 if self._conf.device == "cpu" else None if self._cluster.local else self._gpus
        seen, missed = probe_executors(self._spark, self._cluster, gpus)
        no_gpu: Status = "problem" if self._gpus else "note"
        alike = defaultdict(list)
        for name, facts in sorted(seen.items(), key=lambda item: (len(item[0]), item[0])):
            alike[tuple(executor_findings(facts, driver, no_gpu))].append(
                f"{name} on {facts['host']}"
            )
        for findings, names in alike.items():
            place = "local executor" if self._cluster.local else f"executor {_some(names)}"
            self._diagnosis.places[place] = list(findings)

        if missed:
            text = f"No task reached executor {_some(missed)}, so nothing was checked there."
            self._report("warning", "executors", f"{text} Run this again when the cluster is idle.")
        if self._cluster.dynamic:
            self._report(
                "note", "executors", "Those that dynamic allocation adds later are unchecked."
            )
        tried = sum(len(facts["gpus"].keys() - {None}) for facts in seen.values())
        if gpus and 0 < tried < gpus * len(seen):
            self._report("note", "GPUs", f"Tasks reached only {tried} of {gpus * len(seen)}.")
        return seen

    def _check_jar(self) -> None:
        if (reason := jar.why_unavailable(self._spark)) is None:
            self._report("ok", "jar", "attached, and an executor ran it")
        else:
            self._report("warning", "jar", f"Fits will read rows more slowly, because {reason}.")

    def _choose_device(self, executors: dict[str, Facts]) -> str:
        choice = choose_device(self._spark, self._conf.device)
        gpus = [gpu for facts in executors.values() for gpu in facts["gpus"].values()]
        if choice.name == "cuda" and any("error" in gpu for gpu in gpus):
            text = "Fits would try a GPU that failed. Until it works, set spark.flintml.device=cpu."
            self._report("problem", "device", text)
            return "cpu"
        wasted = choice.name == "cpu" and self._gpus and self._conf.device != "cpu"
        text = f"Fits run on {choice.name}. {choice.reason}"
        self._report("warning" if wasted else "ok", "device", text)
        return choice.name

    def _report(self, status: Status, topic: str, text: str) -> None:
        self._overall.append(Finding(status, topic, text))

    @contextlib.contextmanager
    def _check(self, topic: str) -> Iterator[None]:
        """Bound the jobs inside, and make any error a finding."""
        deadline = Deadline(self._timeout, "for this check")

        def watch() -> None:
            try:
                deadline.tick()
            except CollectiveTimeoutError:
                raise FlintError(
                    f"No answer in {self._timeout:g} s. Check that the cluster has executors with "
                    "free slots, or allow a longer timeout."
                ) from None

        try:
            with self._cluster.running(), JobMonitor(self._sc, watch):
                yield
        except Exception as error:
            self._report("problem", topic, explain(error))


def _can_fit(facts: Facts, driver: Facts) -> bool:
    return "unusable" not in facts and facts["versions"]["flintml"] == driver["versions"]["flintml"]


def _some(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
