"""Checks many seeds, and prints a report on each that fails."""

import argparse
import functools
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.jit.programs.checking import MODES, failure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=None)
    parser.add_argument("--mode", choices=MODES, default="default")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    failures = 0
    with ProcessPoolExecutor(options.jobs) as pool:
        for report in filter(None, pool.map(functools.partial(failure, mode=options.mode), seeds)):
            failures += 1
            print(report, flush=True)
    print(f"{options.count - failures} of {options.count} functions agree with plain Python")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
