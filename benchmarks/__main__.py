"""Times sketch beside its peers. See benchmarks/README.md for the method."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

# Idle BLAS threads left by the float64 reference would spin while an engine is timed.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from benchmarks import latency, results, scaling, tables
from benchmarks.commits import checkout
from benchmarks.engines import Case, on_device
from benchmarks.filters.rows import filter_rows
from benchmarks.harness import Harness, Record
from benchmarks.models import MODELS
from benchmarks.programs.rows import program_rows
from benchmarks.published import PUBLISHED
from benchmarks.rows import GROUPS, all_rows
from benchmarks.settings import DEVICE, LIMITS, OTHER_COMMIT, OURS, PEERS


def _list_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.replace("peers", ",".join(PEERS)).split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return names

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("benchmark", nargs="?", default="rows", choices=["rows", "latency", "scaling", "report"])
    add("files", nargs="*", type=Path, help="for report: JSON results to print as Markdown")
    groups = (
        *GROUPS,
        "filters",
        "programs",
        "models",
        "published",
        "quantized",
        "tiny-call",
        "first-result",
        "cold-compile",
    )
    add("--group", type=_list_of(groups), help=f"some of {','.join(groups)}")
    add("--rows", type=lambda text: text.split(","), help="substrings of labels, with commas")
    engines = [engine for engine in (*OURS, *PEERS) if engine != "before"]
    add("--engines", type=_list_of(engines), help=f"{','.join(engines)} or peers")
    add("--against", metavar="COMMIT", help="also times sketch as it was at that commit")
    add("--set", choices=["main", "second"], default="main")
    add("--seed", type=int, default=0, help="draws the second set")
    use = "avx2 holds sketch, and the peers that allow it, to AVX2; opencl runs on a device"
    add("--target", choices=["avx2", "opencl"], help=use)
    add("--device", help="for opencl, part of its name")
    add("--rounds", type=int, default=5, help="0 only compiles and checks")
    add("--no-check", action="store_true", help="skips the float64 reference")
    add("--baseline", type=Path, help="takes the times of peers that are not run from this JSON")
    add("--json", type=Path, help="saves the results")
    add("--plot", type=Path, help="for report: a PNG or SVG of the first file's ratios")
    return parser


def _measure(options: argparse.Namespace) -> Iterator[Record]:
    def wanted(group: str, case: Case) -> bool:
        in_group = group in options.group if options.group else True
        return in_group and any(part in case.label for part in options.rows or [""])

    if options.benchmark == "latency":
        chosen = [pair for pair in latency.cases() if wanted(*pair)]
        yield from latency.measure(chosen, options.engines, options.target)
    elif options.benchmark == "scaling":
        if not (options.rows or options.group):
            options.rows = scaling.DEFAULT_ROWS
        rows = [row for row in (*all_rows(), *filter_rows()) if wanted(row.group, row)]
        yield from scaling.measure(rows, options.target)
    else:
        seed = options.seed if options.set == "second" else None
        cases: list[Case] = [*all_rows(seed), *filter_rows(seed), *program_rows(seed)]
        cases += [*MODELS, *PUBLISHED.values()] if options.group or options.rows else []
        engines = [*options.engines, *LIMITS]
        with Harness(engines, options.target, options.rounds, not options.no_check) as harness:
            yield from (harness.measure(case) for case in cases if wanted(case.group, case))


def _settle_engines(options: argparse.Namespace) -> str | None:
    """Leaves out the peers that cannot run where sketch does. Gives the device's name, if any."""
    is_opencl = options.target == "opencl"
    wanted = options.engines or ["sketch", *["unfused"] * is_opencl, *PEERS]
    if not is_opencl:
        options.engines = [engine for engine in wanted if engine != "cupy"]
        return None
    if options.benchmark != "rows":
        sys.exit(f"{options.benchmark} is measured on the CPU; leave --target opencl out")
    os.environ.update({DEVICE: options.device} if options.device else {})
    peers = on_device.peers()
    options.engines = [engine for engine in wanted if engine in (*OURS, *peers)]
    name: str = on_device.device().name
    print(f"On {name}. Peers that can use it: {', '.join(peers) or 'none'}.")
    return name


def _run(options: argparse.Namespace) -> int:
    device = _settle_engines(options)
    if options.against:
        os.environ[OTHER_COMMIT] = str(checkout(options.against))
        options.engines.append("before")
    baseline = results.load(options.baseline) if options.baseline else {"records": []}
    saved = {name for record in baseline["records"] for name in record["times"] if name in PEERS}
    shown = [name for name in (*OURS, *PEERS) if name in {*options.engines, *saved}]
    records: list[Record] = []
    for record in _measure(options):
        records.append(results.with_baseline(record, baseline))
        is_scaling = options.benchmark == "scaling"
        row = tables.scaling_cells(record) if is_scaling else tables.cells(records[-1], shown)
        if len(records) == 1:
            print(tables.line(row, heading=True))
        print(tables.line(row), flush=True)
        for engine, error in record["errors"].items():
            print(f"  {engine}: {error[:2000]}", flush=True)
    if not records:
        sys.exit("no row matches --group and --rows")
    if options.benchmark != "scaling":
        for group, members in results.by_group(records).items():
            if means := results.summary(members, options.target):
                print(f"{group}: {means}")
    if options.target == "avx2":
        print(tables.not_held_note())
    if options.json:
        run = {
            "benchmark": options.benchmark,
            "command": f"python -m benchmarks {shlex.join(sys.argv[1:])}",
            "target": options.target,
            "device": device,
            "machine": results.machine(),
            "records": records,
        }
        options.json.write_text(json.dumps(run, indent=1))
    return int(any(record["errors"] for record in records))


def main() -> int:
    parser = _parser()
    options = parser.parse_intermixed_args()
    if options.benchmark != "report":
        return _run(options)
    if not options.files:
        parser.error("report needs a file saved with --json")
    runs = [results.load(path) for path in options.files]
    print("\n\n".join(map(tables.markdown, runs)))
    if options.plot:
        from benchmarks.plot import draw

        draw(runs[0], options.plot)
    return 0


if __name__ == "__main__":
    sys.exit(main())
