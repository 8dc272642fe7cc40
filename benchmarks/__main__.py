"""Run benchmarks, print their rows, and publish those of the real scale in docs/benchmarks.md."""

import argparse
import multiprocessing
import sys

from benchmarks.support import report
from benchmarks.support.suite import available, run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all by default: {', '.join(available())}")
    parser.add_argument("--small", action="store_true", help="try the benchmarks out at a tiny scale; publish nothing")
    options = parser.parse_args()
    if unknown := set(options.names) - set(available()):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}; choose from {', '.join(available())}")
    failed = []
    for name in options.names or available():
        # A process each, so that none inherits another's memory or caches, and a failure costs only its own rows.
        process = multiprocessing.get_context("spawn").Process(target=run, args=(name, options.small))
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
        if not options.small:
            report.publish(available())
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
