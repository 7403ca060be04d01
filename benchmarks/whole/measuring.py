"""This module times a program under each engine, in a new process with an empty cache."""

import copy
import importlib
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.settings import REPOSITORY, THREADS
from benchmarks.whole.catalog import Program
from benchmarks.whole.checking import check

PEERS = ("jax", "numba")
# If this variable is 1, Numba compiles `prange` as `range`.
NUMBA_SERIAL = "SKETCH_BENCH_NUMBA_SERIAL"
# A call is timed this many times, unless its timings add up to this many seconds sooner.
MOST_CALLS, ENOUGH_SECONDS = 3, 5.0

_THREAD_VARIABLES = (
    "SKETCH_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "PJRT_NPROC",
)
# glibc raises these limits as a process frees large blocks, and these are where they end. Below
# them, the layout of the heap decides whether each temporary array is paged in anew, so that the
# same code can take half as long again in one engine's turn as in the other's.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


@dataclass(frozen=True)
class Timing:
    """A timing holds the seconds of an engine's first call and of its best later one.

    NumPy has nothing to compile, so both of its figures are its best call.
    """

    first: float
    later: float
    is_serial: bool = False


# An engine that failed has None, and one that was not run has no entry.
Timings = dict[str, Timing | None]


@dataclass(frozen=True)
class Job:
    """A job is a program at one size, and the package that holds its peers' versions.

    The process that times NumPy leaves its answer in `folder`, for the others to be checked by.
    """

    program: Program
    size: Mapping[str, float]
    package: str
    folder: Path

    def run(self, *engines: str, serial: bool = False) -> Timings:
        """Time one engine in a new process, or NumPy and one other in turns."""
        with tempfile.TemporaryDirectory() as scratch:
            exchange = Path(scratch, "exchange.pickle")
            exchange.write_bytes(pickle.dumps((self, engines)))
            environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(THREADS))
            environment |= _ALLOCATOR | {
                "SKETCH_CACHE_DIR": str(Path(scratch, "cache")),
                "JAX_PLATFORMS": "cpu",
                "JAX_ENABLE_COMPILATION_CACHE": "false",
                NUMBA_SERIAL: str(int(serial)),
            }
            command = [sys.executable, "-m", "benchmarks.whole.measuring", str(exchange)]
            if subprocess.run(command, env=environment, cwd=REPOSITORY).returncode:
                return dict.fromkeys(engines)
            seconds = pickle.loads(exchange.read_bytes())
        return {engine: Timing(*seconds[engine], serial) for engine in engines}


def installed(engines: Iterable[str]) -> list[str]:
    """Return the engines that can run, and print a line for each peer that cannot."""
    kept = []
    for engine in engines:
        if engine in PEERS and not importlib.util.find_spec(engine):
            print(f"Skipping {engine}, which is not installed.\n")
        else:
            kept.append(engine)
    return kept


def measure(
    program: Program,
    size: Mapping[str, float],
    package: str,
    engines: Sequence[str],
    *,
    try_serial: bool = True,
) -> Timings:
    """Time NumPy and the engines. Numba is timed with and without threads, and the faster kept."""
    with tempfile.TemporaryDirectory() as folder:
        job = Job(program, size, package, Path(folder))
        timings = job.run("numpy", "jit") if "jit" in engines else {}
        if not timings.get("numpy"):
            timings |= job.run("numpy")
        if not program.is_array_program:
            return timings
        for peer in PEERS:
            if peer in engines:
                timings |= job.run(peer)
        if try_serial and (parallel := timings.get("numba")):
            serial = job.run("numba", serial=True)["numba"]
            if serial is None or serial.later < parallel.later:
                timings["numba"] = serial
    return timings


def _function(job: Job, engine: str) -> Callable[..., Any]:
    if engine == "numpy":
        return job.program.function
    if engine in PEERS:
        return getattr(importlib.import_module(f"{job.package}.with_{engine}"), job.program.name)
    import sketch as sk

    warnings.simplefilter("error", sk.SketchWarning)
    return sk.jit(job.program.function)


def _seconds(job: Job, engines: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Return each engine's first and best later time. Every call's result is checked."""
    arguments, answer = job.program.arguments(**job.size), job.folder / "answer.pickle"
    functions = {engine: _function(job, engine) for engine in engines}

    def timed(engine: str) -> tuple[Any, float]:
        copies = copy.deepcopy(arguments)
        start = time.perf_counter()
        return functions[engine](*copies), time.perf_counter() - start

    def checked(engine: str) -> float:
        got, seconds = timed(engine)
        check(got, wanted, f"{engine}'s result of {job.program.name}")
        return seconds

    later: dict[str, list[float]] = {engine: [] for engine in engines}
    if "numpy" in engines:
        wanted, seconds = timed("numpy")
        later["numpy"].append(seconds)
        answer.write_bytes(pickle.dumps(wanted))
    else:
        wanted = pickle.loads(answer.read_bytes())
    first = {engine: checked(engine) for engine in engines if engine != "numpy"}
    for turn in range(MOST_CALLS):
        for engine, times in later.items():
            if len(times) == turn and sum(times) < ENOUGH_SECONDS:
                times.append(checked(engine))
    return {engine: (first.get(engine, min(times)), min(times)) for engine, times in later.items()}


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps(_seconds(*pickle.loads(path.read_bytes()))))
