"""Times the compiling of a short and a long loop, and large stencils beside parallel Numba."""

import argparse
import sys
from collections.abc import Sequence
from statistics import median

from benchmarks.whole import reporting
from benchmarks.whole.measuring import installed, measure
from benchmarks.whole.stencil.compiling import seconds_to_compile
from benchmarks.whole.stencil.programs import FIVE_POINT, SEVEN_POINT

PACKAGE = "benchmarks.whole.stencil"


def _compiling(side: int, counts: Sequence[int], repeats: int) -> None:
    """Print the time to compile at each count of steps."""
    # The counts take turns, so that a busy spell of the machine falls on all of them.
    rounds = [[seconds_to_compile(side, steps) for steps in counts] for _ in range(repeats)]
    print(reporting.heading([f"Steps at {side}²", "To compile, s", "Least and most, s"]))
    columns = list(zip(*rounds, strict=True))
    for steps, times in zip(counts, columns, strict=True):
        cells = [f"{median(times):.3g}", f"{min(times):.3g} to {max(times):.3g}"]
        print(reporting.line([f"{steps:,}", *cells]))
    ratio = median(columns[-1]) / median(columns[0])
    print(
        f"\nCompiling {counts[-1]:,} steps takes {ratio:.2f} times as long as {counts[0]:,}, by the"
        f" medians of {repeats} processes.\n",
        flush=True,
    )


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
    if options.only != "run":
        _compiling(options.side, options.steps, options.repeats)
    return int(options.only != "compile" and not _running(options.plane, options.block))


if __name__ == "__main__":
    sys.exit(main())
