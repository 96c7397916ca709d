"""Count what collectives put on the sockets. Exit with 1 if it is not as the model says."""

import argparse
import sys

from benchmarks.collectives.suite import SIZES, measure


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.collectives", description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=SIZES, help="the groups' sizes")
    try:
        scaling = measure(parser.parse_args().ranks)
    except ValueError as error:
        parser.error(str(error))
    print(scaling.table())
    for miss in (missed := scaling.missed_targets()):
        print(f"Missed: {miss}", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
