#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"

command=${1:-}
case $command in
  run) action=(flintml demo) ;;
  test) action=(pytest -n 2 --dist loadfile) ;;
  docs) action=(mkdocs build --strict) ;;
  bench) action=(python -m benchmarks) ;;
  gpu) exec ci/gpu "${@:2}" ;;
  dist) action=(python -m build) ;;
  *)
    cat >&2 <<'USAGE'
Usage: ./build.sh COMMAND [ARGUMENTS]

  run    fit every family of estimators on real data, beside MLlib or NumPy
  test   run the tests; arguments go to pytest
  docs   build the manual in site/
  bench  time flintml against MLlib; --help lists the options
  gpu    on a machine with a GPU: its tests and benchmark, in stages; --help lists them
  dist   build the wheel and the source archive in dist/, which takes a few minutes

Each first sets up what it needs of .venv, a JDK and the jar.
USAGE
    exit 2
    ;;
esac

source ci/setup.sh
exec "${action[@]}" "${@:2}"
