"""Times each whole program in NumPy and under `jit`, in a new process with an empty cache."""

from __future__ import annotations

import argparse
import copy
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import sketch as sk
from benchmarks.whole.catalog import PROGRAMS, Program
from benchmarks.whole.checking import check


def _timed(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, float]:
    arguments, start = copy.deepcopy(arguments), time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def _seconds(program: Program, size: str) -> list[float]:
    """Returns the times of NumPy, of the first call, and of a later one. Both calls are checked."""
    warnings.simplefilter("error", sk.SketchWarning)
    arguments, jitted = program.arguments(**getattr(program, size)), sk.jit(program.function)
    wanted, numpys = _timed(program.function, arguments)
    times = [numpys]
    for _ in range(2):
        got, seconds = _timed(jitted, arguments)
        check(got, wanted)
        times.append(seconds)
    return times


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.whole", description=__doc__)
    parser.add_argument("names", nargs="*", help="only the programs whose names hold one of these")
    parser.add_argument("--size", choices=["full", "small"], default="full")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        (program,) = (each for each in PROGRAMS if [each.name] == options.names)
        print(json.dumps(_seconds(program, options.size)))
        return 0
    chosen = [x for x in PROGRAMS if any(part in x.name for part in options.names or [""])]
    print(
        "| Program | NumPy, s | First call, s | Later call, s | Ratio |\n|---|---:|---:|---:|---:|"
    )
    ratios = []
    for program in chosen:
        command = [sys.executable, "-m", "benchmarks.whole", "--worker", "--size", options.size]
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"SKETCH_CACHE_DIR": cache}
            done = subprocess.run([*command, program.name], env=environment, stdout=subprocess.PIPE)
        if done.returncode:
            print(f"| {program.name} | failed | | | |", flush=True)
            continue
        numpys, first, later = json.loads(done.stdout)
        ratios.append(numpys / later)
        row = f"{program.name} | {numpys:.3g} | {first:.3g} | {later:.3g} | {ratios[-1]:.2f}"
        print(f"| {row} |", flush=True)
    if ratios:
        print(f"\nGeometric mean: {math.exp(sum(map(math.log, ratios)) / len(ratios)):.2f}")
    return int(len(ratios) < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
