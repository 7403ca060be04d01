"""Times each whole program in NumPy, under `jit` and in the peers, with empty caches."""

import argparse
import sys

from benchmarks.whole import reporting, sets
from benchmarks.whole.measuring import PEERS, installed, measure

ENGINES = ("jit", *PEERS)


def _engines(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in ("numpy", *ENGINES)]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not numpy, {', '.join(ENGINES)}")
    return [engine for engine in ENGINES if engine in names]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.whole", description=__doc__)
    parser.add_argument("names", nargs="*", help="only the programs whose names hold one of these")
    parser.add_argument("--set", choices=list(sets.PACKAGES), default="first")
    parser.add_argument("--size", choices=["full", "small"], default="full")
    parser.add_argument(
        "--engines",
        type=_engines,
        default=",".join(ENGINES),
        help="what to time beside NumPy, which always runs (default: %(default)s)",
    )
    options = parser.parse_args()
    package = sets.PACKAGES[options.set]
    if options.set not in sets.present():
        parser.error(f"this checkout has no {options.set} set, which belongs in {package}")
    parts = options.names or [""]
    chosen = [x for x in sets.programs(options.set) if any(part in x.name for part in parts)]
    if not chosen:
        parser.error(f"no program's name holds {' or '.join(parts)}")

    engines, results = installed(options.engines), {}
    print(reporting.heading(["Program", "Array program", *reporting.titles(engines)]), flush=True)
    for program in chosen:
        timings = measure(program, getattr(program, options.size), package, engines)
        results[program.name] = timings
        labels = [program.name, "yes" if program.is_array_program else "no"]
        print(reporting.line([*labels, *reporting.cells(timings, engines)]), flush=True)
    array_programs = [program.name for program in chosen if program.is_array_program]
    if items := reporting.summary(results, array_programs, engines):
        print("", *(f"- {item}" for item in items), sep="\n")
    return int(not all(all(timings.values()) for timings in results.values()))


if __name__ == "__main__":
    sys.exit(main())
