"""Times the compiling of a short and a long loop, and large stencils beside parallel Numba."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks.whole import reporting
from benchmarks.whole.measuring import Job, installed, measure
from benchmarks.whole.stencil.programs import FIVE_POINT, SEVEN_POINT

PACKAGE = "benchmarks.whole.stencil"


def _compiling(side: int, counts: Sequence[int], repeats: int) -> bool:
    """Print the time to compile at each count of steps, and return whether every run passed."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = []
        for index, steps in enumerate(counts):
            job = Job(FIVE_POINT, {"n": side, "steps": steps}, PACKAGE, Path(folder, str(index)))
            job.folder.mkdir()
            job.run("numpy")
            jobs.append(job)
        # The counts take turns, so that a busy spell of the machine falls on all of them.
        rounds = [[job.run("jit")["jit"] for job in jobs] for _ in range(repeats)]
    titles = ["First call, s", "Later call, s", "To compile, s", "Least and most, s"]
    print(reporting.heading([f"Steps at {side}²", *titles]))
    medians = []
    for steps, timings in zip(counts, zip(*rounds, strict=True), strict=True):
        cells = ["failed"] * len(titles)
        if all(timings):
            extra = [timing.first - timing.later for timing in timings]
            medians.append(median(extra))
            calls = median(each.first for each in timings), median(each.later for each in timings)
            cells = [f"{seconds:.3g}" for seconds in (*calls, medians[-1])]
            cells.append(f"{min(extra):.3g} to {max(extra):.3g}")
        print(reporting.line([f"{steps:,}", *cells]))
    if len(medians) < len(counts):
        print(flush=True)
        return False
    print(
        f"\nCompiling {counts[-1]:,} steps takes {medians[-1] / medians[0]:.2f} times as long as"
        f" {counts[0]:,}, by the medians of {repeats} processes.\n",
        flush=True,
    )
    return True


def _running(plane: Sequence[int], block: Sequence[int]) -> bool:
    """Print the times of the large stencils, and return whether every run passed."""
    engines, passed = installed(["jit", "numba"]), True
    print(reporting.heading(["Stencil", *reporting.titles(engines)]), flush=True)
    for program, (side, steps), power in ((FIVE_POINT, plane, "²"), (SEVEN_POINT, block, "³")):
        timings = measure(program, {"n": side, "steps": steps}, PACKAGE, engines, try_serial=False)
        label = f"{program.name}, {steps:,} steps at {side}{power}"
        print(reporting.line([label, *reporting.cells(timings, engines)]), flush=True)
        passed &= all(timings.values())
    return passed


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(
        f"python -m {PACKAGE}",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--only", choices=["compile", "run"], help="print one of the two tables")
    compiling, running = parser.add_argument_group("compile"), parser.add_argument_group("run")
    compiling.add_argument("--side", type=_positive, default=256, help="the side of the plane")
    compiling.add_argument(
        "--steps", type=_positive, nargs=2, default=[100, 100_000], help="the two counts of steps"
    )
    compiling.add_argument("--repeats", type=_positive, default=5, help="processes for each count")
    for option, program in (("--plane", FIVE_POINT), ("--block", SEVEN_POINT)):
        running.add_argument(
            option,
            type=_positive,
            nargs=2,
            default=[program.full["n"], program.full["steps"]],
            metavar=("SIDE", "STEPS"),
            help=f"the size of {program.name}",
        )
    options = parser.parse_args()
    passed = True
    if options.only != "run":
        passed &= _compiling(options.side, options.steps, options.repeats)
    if options.only != "compile":
        passed &= _running(options.plane, options.block)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
