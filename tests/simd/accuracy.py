"""Measures the error of the float32 functions against float64, and prints a Markdown table."""

import argparse
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import sketch as sk
from tests.simd import values
from tests.simd.toolchains import NATIVE_TARGETS

CHUNK = 1 << 16


@dataclass(frozen=True)
class Measured:
    op: Callable
    exact: Callable
    bound: float
    # Where a formula cancels, the ulp is that of this size if the result is smaller.
    least_size: Callable = lambda x: 0


def gated(gate):
    """x * gate(x), which tends to 0 at minus infinity."""
    return lambda x: np.where(x == -np.inf, 0, x * gate(x))


def tanh_gate(x):
    return values.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


FUNCTIONS = {
    **{name: Measured(getattr(sk, name), f, 4) for name, f in values.TRANSCENDENTALS.items()},
    "softplus": Measured(sk.softplus, lambda x: np.logaddexp(x, 0), 4),
    "silu": Measured(sk.silu, gated(values.sigmoid), 5, lambda x: 2.0**-119),
    "elu": Measured(sk.elu, lambda x: np.where(x < 0, np.expm1(x), x), 4),
    "leaky_relu": Measured(sk.leaky_relu, lambda x: np.where(x < 0, 0.01 * x, x), 1),
    "hardswish": Measured(sk.hardswish, gated(lambda x: np.clip(x + 3, 0, 6) / 6), 3),
    "hardsigmoid": Measured(sk.hardsigmoid, lambda x: np.clip(x / 6 + 0.5, 0, 1), 2, lambda x: 0.5),
    "gelu": Measured(sk.gelu, gated(lambda x: values.erfc(-x / math.sqrt(2)) / 2), 3, np.abs),
    "gelu, tanh": Measured(
        functools.partial(sk.gelu, approximate="tanh"), gated(tanh_gate), 3, np.abs
    ),
}
POWER_BOUND = 2


def compile_functions(dtype, target, count=CHUNK):
    s = sk.WorkloadSketch()
    x = s.input((count,), dtype)
    for function in FUNCTIONS.values():
        s.output(function.op(x))
    return s.compile(target=target)


def errors(workloads, x):
    """For each workload, the largest error of each function on x."""
    results = [run(x) for run in workloads]
    largest = np.empty((len(workloads), len(FUNCTIONS)))
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        for column, function in enumerate(FUNCTIONS.values()):
            exact, least_size = function.exact(wide), function.least_size(wide)
            for row, result in enumerate(results):
                largest[row, column] = values.ulp_errors(result[column], exact, least_size).max()
    return largest


def sweep(targets, step):
    """The largest errors over every `step`th float32, by target and function."""
    workloads = [compile_functions(np.float32, target) for target in targets]
    largest = np.zeros((len(targets), len(FUNCTIONS)))
    for start in range(0, 2**32, step * CHUNK):
        bits = (start + step * np.arange(CHUNK)).astype(np.uint32)
        largest = np.maximum(largest, errors(workloads, bits.view(np.float32)))
    return largest


def power_operands(random):
    """Bases of every size and bases near 1, with exponents that spread results over the range."""
    anywhere = random.integers(1, 0x7F800000, CHUNK, np.uint32).view(np.float32)
    near_one = 1 + random.uniform(-0.5, 1, CHUNK) * 2.0 ** -random.integers(0, 22, CHUNK)
    x = np.where(random.random(CHUNK) < 0.5, anywhere, near_one).astype(np.float32)
    with np.errstate(divide="ignore"):
        y = (random.uniform(-152, 130, CHUNK) / np.log2(x)).astype(np.float32)
    negative = random.random(CHUNK) < 0.1
    return np.where(negative, -x, x), np.where(negative, np.rint(y), y)


def power_error(target, chunks):
    s = sk.WorkloadSketch()
    s.output(s.input((CHUNK,), "float32") ** s.input((CHUNK,), "float32"))
    run, random, largest = s.compile(target=target), np.random.default_rng(0), 0.0
    for _ in range(chunks):
        x, y = power_operands(random)
        exact = np.power(x.astype(np.float64), y.astype(np.float64))
        largest = max(largest, values.ulp_errors(run(x, y), exact).max())
    return largest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=int, default=257, help="1 tries every float32")
    step = parser.parse_args().step
    rows = dict(zip(FUNCTIONS, sweep(NATIVE_TARGETS, step).T, strict=True))
    rows["power"] = [power_error(target, 2**32 // step // CHUNK + 1) for target in NATIVE_TARGETS]
    print("| Function | Bound |", " | ".join(NATIVE_TARGETS), "|")
    print("|---" * (2 + len(NATIVE_TARGETS)) + "|")
    for name, row in rows.items():
        bound = FUNCTIONS[name].bound if name in FUNCTIONS else POWER_BOUND
        print(f"| {name} | {bound} |", " | ".join(f"{error:.2f}" for error in row), "|")


if __name__ == "__main__":
    main()
