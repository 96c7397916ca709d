"""``flintml submit``: on a stand-in for spark-submit, on the real one, and in cluster mode."""

import functools
import http.server
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.kubernetes import api, serving
from tests.support.commands import FLINTML, fit_lines, run
from tests.support.processes import SPARK_HOME

SUBMIT = [*FLINTML, "submit"]

# It says where it is, and ends as its first argument asks.
JOB = """\
# -*- coding: latin-1 -*-
from __future__ import annotations
import json, sys, helper
print(json.dumps([__name__, __file__, sys.argv, sys.path[0], "\xe9"]))
if sys.argv[1] == "raise":
    raise ValueError("planted")
from pyspark.ml.feature import PCA
assert PCA.__module__.startswith("flintml")
if sys.argv[1] == "fit":
    from pyspark.sql import SparkSession
    spark = SparkSession.builder.getOrCreate()
    rows = spark.range(9).selectExpr("array(id, id * id) x")
    assert rows.rdd.map(lambda row: helper.ANSWER).first() == 42
    PCA(k=1, inputCol="x", outputCol="y").fit(rows)
sys.exit(23)
"""


@pytest.fixture
def app(tmp_path):
    (folder := tmp_path / "my app").mkdir()
    (folder / "job.py").write_bytes(JOB.encode("latin-1"))
    (folder / "helper.py").write_text("ANSWER = 42")
    return folder


@pytest.fixture
def fake_spark(tmp_path, monkeypatch):
    """Sets what spark-submit does, as a shell script."""

    def write(body):
        (command := tmp_path / "spark/bin/spark-submit").parent.mkdir(parents=True)
        command.write_text(f"#!/bin/sh\n{body}\n")
        command.chmod(0o755)
        monkeypatch.setenv("SPARK_HOME", str(tmp_path / "spark"))

    return write


def where(done):
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith('["__')))


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--master", "yarn", "--deploy-mode=cluster", "--py-files", "helper.py"],
        ["--py-files=helper.py", "-c", "a=b.py", "--conf=a=b", "--name", "job.py"],
        ["-v", "--supervise", "--load-spark-defaults", "--verbose"],
        ["--driver-java-options", "-Dx=1", "--properties-file", "--verbose"],
    ],
    ids=" ".join,
)
def test_only_the_script_is_replaced(app, fake_spark, options):
    fake_spark('printf "%s\\n" "$@"; exit 9')
    own = ["--master", "other.py", "--", "-h", "a b"]
    done = run([*SUBMIT, *options, "job.py", *own], app)
    found = done.stdout.splitlines()
    launcher = Path(found.pop(len(options)))
    assert (done.returncode, found) == (9, options + own)
    assert launcher.name == "job.py" and launcher.is_absolute() and not launcher.parent.exists()


@pytest.mark.parametrize("given", ["--help", "--kill a.py", "--class A a.jar b.py", "--name"])
def test_anything_but_a_script_passes_as_it_is(app, fake_spark, given):
    fake_spark('echo "$*"')
    done = run([*SUBMIT, *given.split()], app)
    assert done.stdout == given + "\n"
    assert ("MLlib" in done.stderr) == (".jar" in given)


def test_what_is_missing_is_named(app, fake_spark):
    assert "has no bin/spark-submit" in run([*SUBMIT, "job.py"], app, SPARK_HOME=app).stderr
    fake_spark(f'exec {sys.executable} -S "$@"')  # a Python without our packages
    assert "Cannot read the script absent.py" in run([*SUBMIT, "absent.py"], app).stderr
    assert "cannot import flintml" in run([*SUBMIT, "job.py"], app, PYTHONPATH=None).stderr


def test_a_signal_reaches_spark_submit(app, fake_spark):
    fake_spark('sleep 0.2; echo "$1"; exec sleep 60')
    with subprocess.Popen([*SUBMIT, "job.py"], cwd=app, stdout=subprocess.PIPE, text=True) as ours:
        launcher = Path(ours.stdout.readline().strip())
        ours.terminate()
        assert ours.wait(20) == 128 + signal.SIGTERM
    assert not launcher.exists()


@pytest.mark.parametrize("scheme", ["", "file://", "local://"])
def test_a_script_on_the_drivers_disk_runs_where_it_lies(app, fake_spark, scheme):
    fake_spark(f'exec {sys.executable} "$@"')
    script = str(app / "job.py")
    given = scheme + script.replace(" ", "%20") if scheme else "my app/job.py"
    done = run([*SUBMIT, given, "raise"], app.parent)
    wanted = run([sys.executable, script, "raise"], app.parent)
    assert (done.returncode, done.stdout, done.stderr) == (1, wanted.stdout, wanted.stderr)


@pytest.mark.parametrize("original", ["rm", "test -f"])
def test_a_shipped_script_runs_beside_its_files(app, fake_spark, tmp_path, original):
    """As on YARN, which puts the application and its files in the container's working folder."""
    (container := tmp_path / "container").mkdir()
    shutil.copy(app / "helper.py", container)
    ship = f'cp "$1" {container}; {original} job.py; cd {container}'
    fake_spark(f"{ship}; exec {sys.executable} job.py raise")
    done = run([*SUBMIT, "job.py"], app)
    file = str(container / "job.py")
    assert where(done) == ["__main__", file, ["job.py", "raise"], str(container), "é"]
    heading, place, line, _ = done.stderr.splitlines()
    assert place.endswith('job.py", line 6, in <module>') and "planted" in line, heading


def test_spark_submit_fetches_a_remote_script_and_keeps_its_exit_code(app, tmp_path):
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=app)
    with serving(files) as url:
        options = ["--master=local", "--py-files", f"{url}/helper.py"]
        done = run([*SUBMIT, *options, f"{url}/job.py", "exit", "-v"], tmp_path)
    assert done.returncode == 23, done.stdout + done.stderr
    assert where(done)[2][1:] == ["exit", "-v"]


@pytest.mark.slow
@pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
def test_cluster_mode_on_kubernetes(app, tmp_path, remote):
    """Spark's own client ships the job, and we start the pod's command, on a local master."""
    (pod := tmp_path / "pod").mkdir()
    app, created = app.rename(tmp_path / "app"), {}
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=app)
    with serving(api(created)) as master, serving(files) as url:
        settings = {
            "container.image": "none",
            "file.upload.path": (tmp_path / "bucket").as_uri(),
            "submission.waitAppCompletion": "false",
        }
        options = [f"--conf=spark.kubernetes.{key}={value}" for key, value in settings.items()]
        options += ["--master", f"k8s://{master}", "--deploy-mode", "cluster", "--py-files"]
        helper, script = (f"{url}/{name}" if remote else name for name in ("helper.py", "job.py"))
        # The client must not pick up this machine's own cluster, if it has one.
        alone = {"KUBERNETES_DISABLE_AUTOCONFIG": "true", "SPARK_HOME": SPARK_HOME}
        alone |= {f"KUBERNETES_AUTH_TRY{way}": "false" for way in ("KUBECONFIG", "SERVICEACCOUNT")}
        done = run([*SUBMIT, *options, helper, script, "fit", "a b"], app, **alone)
        assert done.returncode == 0, done.stderr[-5000:]
        if not remote:
            shutil.rmtree(app)

        properties = created["ConfigMap"]["data"]["spark.properties"]
        assert "spark.app.name=job.py" in properties
        (pod / "spark.properties").write_text(properties)
        role, option, _, *arguments = created["Pod"]["spec"]["containers"][0]["args"]
        assert (role, option) == ("driver", "--properties-file")
        here = "--deploy-mode client --master local[1] -c spark.driver.host=127.0.0.1"
        here += " -c spark.ui.enabled=false"
        command = [SPARK_HOME / "bin/spark-submit", *here.split(), option, "spark.properties"]
        done = run([*command, *arguments], pod, **alone)
    assert done.returncode == 23, done.stdout[-3000:] + done.stderr[-3000:]
    assert where(done)[2][1:] == ["fit", "a b"]
    assert fit_lines(done.stdout) == ["PCA was fitted by flintml"]
