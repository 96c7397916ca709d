"""Presses Ctrl-C during one fit, and has the whole application killed during the next."""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

from pyspark.sql import SparkSession

from tests.integration.faults import fits
from tests.integration.faults.inject import Fault, planted
from tests.support.processes import still_running

settings = {"spark.flintml.rendezvous": sys.argv[1], "spark.ui.enabled": "false"}
spark = SparkSession.builder.master("local[3]").config(map=settings).getOrCreate()
rows, result = fits.rows(spark), {}


def press_ctrl_c():
    while not plan.victims():
        time.sleep(0.1)
    result["pressed"] = time.monotonic()
    os.kill(os.getpid(), signal.SIGINT)


signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
with planted("stall", Fault("stall", 1, "iteration 2")) as plan:
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    try:
        fits.kmeans().fit(rows)
    except KeyboardInterrupt:
        result["left"] = still_running(plan.victims(), 10) + fits.wait_for_no_leftovers()
        result["freed"] = time.monotonic()

spark.conf.set("spark.flintml.checkpointDir", "checkpoints")
faults = Fault("delay", 0, "iteration 2"), Fault("kill executor", 1, "iteration 10")
with planted("kill", *faults) as plan, contextlib.suppress(Exception):
    fits.kmeans().fit(rows)
    result["survived"] = True
result["workers"] = plan.victims()
Path("result.json").write_text(json.dumps(result))
