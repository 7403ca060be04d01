"""What `jit` itself costs: a call on the quick path, one that runs the function, an op and a break.

With --against, another checkout is timed in turn with this one, each in processes of its own.
"""

from __future__ import annotations

import argparse
import collections
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
import timeit
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import sketch as sk

X, WEIGHTS, GAIN = np.ones((8, 8), "float32"), np.ones(8, "float32"), 2.0


def ten_ops(x: Any, gain: float) -> Any:
    return np.minimum(np.tanh(np.sqrt(np.abs(x * gain + 1) - 0.5)) * WEIGHTS, 6).sum(axis=0) / 3


class Layer:
    def __init__(self) -> None:
        self.scale, self.shift = 2.0, 1.0

    def __call__(self, x: Any) -> Any:
        return x * self.scale + self.shift

    forward = sk.jit(__call__)


def _quick_calls() -> dict[str, Callable[[], object]]:
    layer, layers, pool = Layer(), [Layer(), Layer(), Layer()], sk.Pool2d("max", 2)
    config, table = types.SimpleNamespace(gain=2.0), {"shift": 1.0, "other": 0.0}
    functions: dict[str, Callable[[Any], Any]] = {
        "x + 1": lambda x: x + 1,
        "ten ops, a global and an array": lambda x: ten_ops(x, GAIN),
        "a pool": lambda x: pool(sk.relu(x)),
        "an object and a dict": lambda x: x * config.gain + table["shift"],
        "a list of objects": lambda x: sum(each(x) for each in layers),
        "two results": lambda x: (x + 1, x - 1),
    }
    calls = {name: _calling(each) for name, each in functions.items()}
    scaled, out = sk.jit(lambda x, gain: x * gain), np.empty_like(X)
    return calls | {
        "a method": lambda: layer.forward(X),
        "a number and out=": lambda: scaled(X, 2.0, out=out),
    }


def _tracing_calls() -> dict[str, Callable[[], object]]:
    queue, large, config = collections.deque([2.0]), [2.0] * 10**6, types.SimpleNamespace()
    changed, gains = _calling(lambda x: ten_ops(x, config.gain)), itertools.count(2.0)

    def change_and_call() -> object:
        config.gain = next(gains)
        return changed()

    return {
        "ten ops, traced again: a deque": _calling(lambda x: ten_ops(x, queue[0])),
        "ten ops, traced again: a list of 10^6": _calling(lambda x: ten_ops(x, large[x.ndim])),
        "ten ops, traced again: a new number": change_and_call,
    }


# Steps on arrays of this size are recorded, and a stretch of a few dozen is compiled.
PLATE, TURNS = np.ones((96, 96), "float32"), 200

OPS: dict[str, Callable[[Any], Any]] = {
    "x + x": lambda x: x + x,
    "x * 0.5": lambda x: x * 0.5,
    "np.sqrt(x)": lambda x: np.sqrt(x),
    "x[1:-1, 2:]": lambda x: x[1:-1, 2:],
    "x.sum(axis=0)": lambda x: x.sum(axis=0),
    "np.roll(x, 1, 0)": lambda x: np.roll(x, 1, 0),
}


def _recording_times() -> dict[str, float]:
    """Times a run of each op from inside a function, less a run of none.

    Here and for breaks the run is no loop, since `jit` would skip that or leave it to NumPy.
    """

    def best_of(op: Callable[[Any], Any]) -> float:
        times = []

        def turn(x: Any, _: int) -> Any:
            op(x)
            return x

        @sk.jit
        def function(x: Any) -> Any:
            start = time.perf_counter()
            functools.reduce(turn, range(TURNS), x)
            times.append(time.perf_counter() - start)
            return x

        for _ in range(40):
            function(PLATE)
        return min(times) / TURNS * 1e6

    idle = best_of(lambda x: x)
    return {f"recording {name}": best_of(op) - idle for name, op in OPS.items()}


def _break_times() -> dict[str, float]:
    """Times the line of a break, less a call of the same stretch's workload on its own."""

    def step(x: Any) -> tuple[Any, Any]:
        for _ in range(8):
            x = x * 0.5 + 0.5
        return x, x.max() > 0

    times = []

    def turn(x: Any, _: int) -> Any:
        x, goes_on = step(x)
        start = time.perf_counter()
        bool(goes_on)
        middle = time.perf_counter()
        # Reading the clock is intercepted too, so an empty interval is taken off.
        times.append(2 * middle - start - time.perf_counter())
        return x

    function = sk.jit(lambda x: functools.reduce(turn, range(TURNS), x), threads=1)
    for _ in range(5):
        function(PLATE)
    workload = sk.jit(step, threads=1).workload(PLATE)
    kernels = sum(workload.time_steps(PLATE, repeats=200))
    return {"a break, beyond its kernels": (statistics.median(times[-TURNS:]) - kernels) * 1e6}


def _calling(function: Callable[[Any], Any]) -> Callable[[], object]:
    jitted = sk.jit(function, layout="HW")
    return lambda: jitted(X)


def _microseconds(calls: dict[str, Callable[[], object]], number: int) -> dict[str, float]:
    return {
        name: min(timeit.repeat(call, number=number, repeat=40)) / number * 1e6
        for name, call in calls.items()
    }


def _time_in(checkout: Path, *options: str) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, "-P", __file__, *options]
    times: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return times


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.jit_calls", description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout, for the quick path")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worker", choices=["quick", "tracing"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        timed = (_quick_calls(), 1000) if options.worker == "quick" else (_tracing_calls(), 10)
        times = _microseconds(*timed)
        if options.worker == "tracing":
            times |= _recording_times() | _break_times()
        return print(json.dumps(times))
    here = Path(__file__).parent.parent
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(_time_in(here, "--worker=quick") | _time_in(here, "--worker=tracing"))
        theirs.append(_time_in(options.against, "--worker=quick") if options.against else {})
    for name in ours[0]:
        best = min(times[name] for times in ours)
        line = f"{name:40}{best:8.2f} µs"
        if name in theirs[0]:
            other = min(times[name] for times in theirs)
            line += f"  against {other:.2f} µs: {best / other:.2f} of the time"
        print(line)


if __name__ == "__main__":
    main()
