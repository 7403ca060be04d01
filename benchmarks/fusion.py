"""Times graphs that fusion could make slower, fused against fuse=False, on one thread."""

from __future__ import annotations

import argparse
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import sketch as sk

Function = Callable[[Any], Any]


def _costly(x: Any) -> Any:
    return np.tanh(np.exp(x) + np.log(x * x + 1))


def _cross(p: Any) -> Any:
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]


def _heat(mode: Any, u: Any) -> Any:
    return u + 0.1 * (_cross(np.pad(u, 1, mode)) - 4 * u)


def _relax(u: Any) -> Any:
    u[1:-1, 1:-1] = 0.25 * _cross(u)
    return u


def _shuffled(x: Any) -> Any:
    return x[:, np.random.default_rng(0).permutation(x.shape[1])]


def _pool(kind: str, size: int, x: Any, pad: Any = "same") -> Any:
    return sk.Pool2d(kind, size, stride=1, pad=pad)(x.with_layout("HW"))


def _ten_times(step: Function) -> Function:
    def repeated(u: Any) -> Any:
        for _ in range(10):
            u = step(u)
        return u

    return repeated


GRAPHS: dict[str, Function] = {
    **{f"ten steps, {m} pad": _ten_times(partial(_heat, m)) for m in ("wrap", "edge", "constant")},
    "ten steps by assignment": _ten_times(_relax),
    "ten differences": _ten_times(lambda u: u[:, 1:] - u[:, :-1]),
    "ten transposes": _ten_times(lambda u: np.tanh(u + u.T * 0.5)),
    "ten permutations": _ten_times(lambda u: u * 0.5 + _shuffled(u)),
    "ten resizes": _ten_times(lambda u: sk.resize(u, (u.shape[0] + 7, u.shape[1] + 5))),
    "shifts of a costly value": lambda x: _cross(_costly(x)),
    "a costly row, broadcast": lambda x: x * _costly(x[:1]),
    "a costly value, enlarged": lambda x: sk.resize(_costly(x[::2, ::2]), x.shape),
    "a costly value, reduced twice": lambda x: (np.exp(x).sum(0), np.exp(x).max(1)),
    "a costly value in short rows": lambda x: sk.softmax(_costly(x.reshape(-1, 4))),
    "a pool of a costly value": lambda x: _pool("max", 7, _costly(x)),
    "a pool of a gather": lambda x: _pool("max", 7, _shuffled(x)),
    "a pool of a pad": lambda x: _pool("avg", 7, np.pad(x, 3, "reflect"), 0),
    "a pool of a pool": lambda x: _pool("min", 5, _costly(_pool("max", 5, x))),
    "a pool, transposed": lambda x: _pool("max", 3, x).T,
}


def _ratio(function: Function, side: int) -> float:
    x = np.random.default_rng(0).random((side, side), "float32")
    calls = []
    for fuse in (True, False):
        workload = sk.jit(function, layout="HW", threads=1, fuse=fuse).workload(x)
        calls.append(partial(workload, x, out=workload(x)))
    rounds = [[min(timeit.repeat(call, number=1, repeat=5)) for call in calls] for _ in range(6)]
    fused, apart = map(min, zip(*rounds, strict=True))
    return float(fused / apart)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fusion", description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 1024])
    sides, ratios = parser.parse_args().sides, []
    print(f"{'Fused time over unfused':32}", *(f"{side:6}" for side in sides))
    for name, function in GRAPHS.items():
        ratios += (row := [_ratio(function, side) for side in sides])
        print(f"{name:32}", *(f"{ratio:6.2f}" for ratio in row), flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, highest {max(ratios):.2f}")


if __name__ == "__main__":
    main()
