"""Starts a cluster of separate hosts, runs a command on its driver's host, and stops it all."""

import argparse
import os
import signal
import sys

from testbed import cluster

parser = argparse.ArgumentParser(prog="ci/cluster", description=__doc__)
parser.add_argument("--encrypted", action="store_true", help="turn on Spark's encryption")
parser.add_argument("--delay", type=float, metavar="MS", help="of each packet between hosts")
parser.add_argument("--conf", action="append", default=[], metavar="KEY=VALUE", help="for Spark")
parser.add_argument("command", nargs=argparse.REMAINDER, help="by default, a shell")
options = parser.parse_args()
if os.geteuid() != 0:
    parser.error("making network namespaces needs root")

signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the hosts are stopped
settings = dict(setting.split("=", 1) for setting in options.conf)
settings |= cluster.ENCRYPTION if options.encrypted else {}
with cluster.running(settings, delay=options.delay and options.delay / 1000) as hosts:
    print(f"The cluster is up. Its logs are in {hosts.folder}.", file=sys.stderr)
    sys.exit(hosts.start("driver", options.command or ["bash"]).wait())
