"""Times labelling, distances, measurements and counting beside their fastest peers."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from benchmarks.objects import counting, masks, measuring, timing
from benchmarks.objects.rows import Calls, Row, assert_close
from benchmarks.objects.timing import Sizes, milliseconds, print_head, print_row
from benchmarks.sampling import _once

# Each group of rows has the library that checks it.
GROUPS = {
    masks.labelling: "SciPy",
    masks.distances: "SciPy",
    masks.filling: "SciPy",
    measuring.measurements: "SciPy",
    measuring.boxes_and_medians: "SciPy",
    counting.histograms: "NumPy",
    counting.percentiles: "NumPy",
    counting.scatters: "NumPy",
    counting.selections: "NumPy",
}
SCALED = (
    "label 2-D blobs, 8-connected",
    "label 3-D blobs, 6-connected",
    "edt 2-D blobs",
    "edt 3-D blobs",
    "fill 2-D pores",
    "fill 3-D pores",
    "mean 2-D float32",
    "histogram float32, with range",
    "percentile float32",
)
# A peer takes turns with us if its trial was within this factor of the quickest peer's.
CONTENDER = 1.5


def _check_ours(calls: Calls) -> tuple[object, float, float]:
    """Returns the right result, and the seconds of our first call and of the reference."""
    (wanted, reference), (result, first) = _once(calls.reference), _once(calls.ours)
    assert_close(result, wanted)
    return wanted, first, reference


def _time(calls: Calls, library: str) -> tuple[float, float, dict[str, float]]:
    """Returns the seconds of our first call, of a later one, and of each peer."""
    wanted, first, reference = _check_ours(calls)
    times = {library: reference}
    for name, call in calls.peers.items():
        try:
            calls.check_peer(call(), wanted)
        except AssertionError as error:
            print(f"{name} is left out of the next row: {error}", file=sys.stderr)
        else:
            times[name] = _once(call)[1]
    peers = calls.peers | {library: calls.reference}
    close = [name for name in times if times[name] <= CONTENDER * min(times.values())]
    longest = max(_once(calls.ours)[1], *(times[name] for name in close))
    ours, *theirs = timing.in_turns([calls.ours, *(peers[name] for name in close)], longest)
    return first, ours, times | dict(zip(close, theirs, strict=True))


def compare(title: str, rows: list[Row], library: str) -> bool:
    """Prints a group's table, and returns whether every result was right."""
    print_head(title, "First call, ms", "sketch, ms", "Fastest peer, ms", f"{library}, ms", "Ratio")
    ratios = {}
    for label, make in rows:
        try:
            first, ours, peers = _time(make(), library)
        except AssertionError as error:
            print_row(label, "wrong result", *[""] * 4)
            print(f"{label}: {error}", file=sys.stderr)
            continue
        name = min(peers, key=peers.__getitem__)
        ratios[label] = peers[name] / ours
        cells = milliseconds(first), milliseconds(ours), f"{milliseconds(peers[name])} ({name})"
        print_row(label, *cells, milliseconds(peers[library]), f"{ratios[label]:.2f}")
    print(f"\n{title}: {timing.summary(ratios)}\n" if ratios else "")
    return len(ratios) == len(rows)


def _all_rows(sizes: Sizes) -> Iterator[Row]:
    for group in GROUPS:
        yield from group(sizes)


def scaling(sizes: Sizes, only: str) -> None:
    """Prints our time for each element, at the usual size and at ten times that."""
    small, large = dict(_all_rows(sizes)), dict(_all_rows(sizes.times(10)))
    print_head("Row", "ns an element", "At ten times the size", "Growth")
    for label in (label for label in SCALED if only in label):
        both = small[label](), large[label]()
        for calls in both:
            _check_ours(calls)
        times = timing.in_turns([calls.ours for calls in both], _once(both[1].ours)[1])
        usual, tenfold = (1e9 * x / calls.elements for x, calls in zip(times, both, strict=True))
        print_row(label, f"{usual:.3g}", f"{tenfold:.3g}", f"{tenfold / usual:.2f}")


def main() -> None:
    parser = timing.parser_of(__package__, __doc__)
    parser.add_argument("--scaling", action="store_true", help="our time at ten times the size")
    options = parser.parse_args()
    timing.settle(__package__)
    sizes, right = timing.sizes_of(options), []
    if options.scaling:
        return scaling(sizes, options.only)
    for group, library in GROUPS.items():
        name = group.__name__.replace("_", " ")
        if rows := [row for row in group(sizes) if options.only in f"{name}: {row[0]}"]:
            right.append(compare(name.capitalize(), rows, library))
    if not right:
        parser.error(f"no row contains {options.only!r}")
    sys.exit(0 if all(right) else 1)


if __name__ == "__main__":
    main()
