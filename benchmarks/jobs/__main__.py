"""Times whole imaging jobs with SciPy, with only the import changed, and under `jit`."""

from __future__ import annotations

import argparse
import importlib.util
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import sketch as sk
from benchmarks.jobs import written
from benchmarks.jobs.inputs import INPUTS, Arrays
from benchmarks.jobs.written import Results
from benchmarks.objects import timing
from benchmarks.sampling import Call, _once
from sketch import ndimage

SCIPY, IMPORT, JIT, JIT_ALONE = WAYS = "SciPy", "Import", "Import and jit", "jit alone"
# A pixel within rounding of a threshold may fall on either side of it, which changes its object.
TOLERANCE, STRAY_SHARE = 1e-3, 0.01
MOST_WARM_UPS = 6


@cache
def _with_our_import() -> ModuleType:
    """Returns a second copy of the jobs' module, in which `ndimage` is ours."""
    spec = importlib.util.spec_from_file_location(f"{written.__name__}_ported", written.__file__)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.ndimage = ndimage
    return module


def job_of(name: str, way: str) -> Callable[..., Results]:
    function = getattr(_with_our_import() if way in (IMPORT, JIT) else written, name)
    return sk.jit(function) if way in (JIT, JIT_ALONE) else function


def difference(results: Results, wanted: Results) -> str | None:
    """Says how the results differ from SciPy's, if they do."""
    for key in wanted:
        ours, theirs = np.asarray(results[key], float), np.asarray(wanted[key], float)
        if ours.shape != theirs.shape:
            return f"{key} has the shape {ours.shape}, not {theirs.shape}"
        floor = TOLERANCE * np.abs(theirs).mean() / 10
        stray = np.sum(~np.isclose(ours, theirs, TOLERANCE, floor))
        if stray > STRAY_SHARE * theirs.size:
            return f"{key} differs in {stray} of {theirs.size} elements"
    return None


def _right_ways(name: str, results: dict[str, Results]) -> list[str]:
    errors = {way: difference(each, results[SCIPY]) for way, each in results.items()}
    for way in filter(errors.get, errors):
        print(f"{name}, {way}: {errors[way]}", file=sys.stderr)
    return [way for way in errors if not errors[way]]


def _warm_up(call: Call) -> tuple[Results, float]:
    """Repeats a call until it compiles nothing, since some kernels wait for a shape to recur."""
    folder = Path(os.environ["SKETCH_CACHE_DIR"])
    for _ in range(MOST_WARM_UPS):
        before = set(folder.rglob("*"))
        last = _once(call)
        if set(folder.rglob("*")) == before:
            break
    return last


def steady(name: str, arrays: Arrays, ways: list[str]) -> dict[str, float]:
    """Returns the seconds of a later call, for each way that gives the right result."""
    calls = {way: partial(job_of(name, way), *arrays) for way in ways}
    results, times = {}, {}
    for way, call in calls.items():
        results[way], times[way] = _warm_up(call)
    right = _right_ways(name, results)
    later = timing.in_turns([calls[way] for way in right], times[SCIPY], rounds=2)
    return dict(zip(right, later, strict=True))


def first_call(name: str, arrays: Arrays, ways: list[str]) -> dict[str, float]:
    """Returns the seconds of a first call, each way in a new process with an empty cache."""
    results, times = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "call.pickle")
        for way in ways:
            file.write_bytes(pickle.dumps((name, way, arrays)))
            if timing.run_again(__package__, "--call", str(file)):
                sys.exit(f"{name}, {way}: the process failed")
            results[way], times[way] = pickle.loads(file.read_bytes())
    return {way: times[way] for way in _right_ways(name, results)}


def _call_once(file: Path) -> None:
    """Replaces the call that the file holds with its results and its seconds."""
    name, way, arrays = pickle.loads(file.read_bytes())
    file.write_bytes(pickle.dumps(_once(partial(job_of(name, way), *arrays))))


def compare(names: list[str], ways: list[str], measure: Any, sizes: timing.Sizes) -> bool:
    """Prints the table, and returns whether every result was right."""
    ratios: dict[str, dict[str, float]] = {way: {} for way in ways if way != SCIPY}
    timing.print_head("Job", *(f"{way}, ms" for way in ways), *(f"{way}, ratio" for way in ratios))
    for name in names:
        times = measure(name, INPUTS[name](np.random.default_rng(sizes.seed), sizes), ways)
        for way in ratios.keys() & times.keys():
            ratios[way][name] = times[SCIPY] / times[way]
        timing.print_row(
            name,
            *(timing.milliseconds(times[way]) if way in times else "wrong result" for way in ways),
            *(f"{each[name]:.2f}" if name in each else "" for each in ratios.values()),
        )
    print()
    for way in filter(ratios.get, ratios):
        print(f"{way}: {timing.summary(ratios[way])}")
    return all(len(each) == len(names) for each in ratios.values())


def main() -> None:
    parser = timing.parser_of(__package__, __doc__)
    parser.add_argument("--first-calls", action="store_true", help="times a new process's call")
    parser.add_argument("--jit-alone", action="store_true", help="adds jit with SciPy's import")
    parser.add_argument("--call", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        return _call_once(options.call)
    names = [name for name in INPUTS if options.only in name]
    if not names:
        parser.error(f"no job contains {options.only!r}; they are {', '.join(INPUTS)}")
    timing.settle(__package__)
    ways = [way for way in WAYS if way != JIT_ALONE or options.jit_alone]
    measure = first_call if options.first_calls else steady
    sys.exit(0 if compare(names, ways, measure, timing.sizes_of(options)) else 1)


if __name__ == "__main__":
    main()
