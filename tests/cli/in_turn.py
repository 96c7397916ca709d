"""Runs the scripts that it is given in one process, which saves each the start of a JVM."""

import sys

from flintml.cli.run import run_script

for script in sys.argv[1:]:
    print(f"=== {script}", file=sys.stderr, flush=True)
    assert run_script(script, []) == 0
