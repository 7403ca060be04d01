"""Measures the error of the float functions against a wider type, and prints a Markdown table."""

import argparse
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import sketch as sk
from tests.simd import samples, values
from tests.simd.toolchains import NATIVE_TARGETS

CHUNK = 1 << 16
WIDTHS = ("float32", "float64")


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


def near_denormals(x):
    """2^7 times the smallest normal number, of the type that `x` was widened from."""
    return 2.0 ** (-1015 if x.dtype.type is np.longdouble else -119)


def tanh_gate(x):
    return values.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


FUNCTIONS = {
    **{name: Measured(getattr(sk, name), f, 4) for name, f in values.TRANSCENDENTALS.items()},
    "softplus": Measured(sk.softplus, lambda x: np.logaddexp(x, 0), 4),
    "silu": Measured(sk.silu, gated(values.sigmoid), 5, near_denormals),
    "elu": Measured(sk.elu, lambda x: np.where(x < 0, np.expm1(x), x), 4),
    "leaky_relu": Measured(sk.leaky_relu, lambda x: np.where(x < 0, 0.01 * x, x), 1),
    "hardswish": Measured(sk.hardswish, gated(lambda x: np.clip(x + 3, 0, 6) / 6), 3),
    "hardsigmoid": Measured(sk.hardsigmoid, lambda x: np.clip(x / 6 + 0.5, 0, 1), 2, lambda x: 0.5),
    "gelu": Measured(sk.gelu, gated(lambda x: (1 + values.erf(x / math.sqrt(2))) / 2), 3, np.abs),
    "gelu, tanh": Measured(
        functools.partial(sk.gelu, approximate="tanh"), gated(tanh_gate), 3, np.abs
    ),
}
BOUNDS = {name: each.bound for name, each in FUNCTIONS.items()} | values.BINARY_BOUNDS


@functools.cache
def compile_functions(dtype, target):
    """Those of one operand take the first input. Each of the others has two of its own."""
    s = sk.WorkloadSketch()
    x = s.input(CHUNK, dtype)
    for function in FUNCTIONS.values():
        s.output(function.op(x))
    for name in samples.PAIRS:
        s.output(getattr(sk, name)(s.input(CHUNK, dtype), s.input(CHUNK, dtype)))
    return s.compile(target=target)


def operands(x, random):
    """`x`, and pairs for the functions of two operands."""
    pairs = (draw(random, x.dtype, len(x)) for draw in samples.PAIRS.values())
    return [x, *itertools.chain(*pairs)]


def evaluate(target, inputs):
    """The result of each function in BOUNDS, on inputs of at most CHUNK elements."""
    results = compile_functions(inputs[0].dtype, target)(*(np.resize(x, CHUNK) for x in inputs))
    return [result[: len(inputs[0])] for result in results]


def errors(targets, inputs):
    """For each target, the largest error of each function in BOUNDS."""
    results = [evaluate(target, inputs) for target in targets]
    x, *pairs = map(values.widened, inputs)
    with np.errstate(all="ignore"):
        wanted = [(each.exact(x), each.least_size(x)) for each in FUNCTIONS.values()]
        for name, a, b in zip(samples.PAIRS, pairs[::2], pairs[1::2], strict=True):
            wanted.append((values.BINARY[name](a, b), 0))
    largest = np.empty((len(targets), len(BOUNDS)))
    for row, column in np.ndindex(largest.shape):
        largest[row, column] = values.ulp_errors(results[row][column], *wanted[column]).max()
    return largest


def chunks(dtype, step, random):
    """Every `step`th float32, or fewer float64, whose references are slow; then hard angles."""
    for start in range(0, 2**32, step * CHUNK * (1 if dtype == np.float32 else 4)):
        if dtype == np.float32:
            yield (start + step * np.arange(CHUNK)).astype(np.uint32).view(dtype)
        else:
            yield samples.spread(random, dtype, CHUNK)
    yield samples.angles(random, dtype, CHUNK)


def sweep(dtype, targets, step, seed=0):
    """The largest errors, by target and function."""
    random = np.random.default_rng(seed)
    each = (errors(targets, operands(x, random)) for x in chunks(np.dtype(dtype), step, random))
    return functools.reduce(np.maximum, each)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", type=int, default=257, help="1 tries every float32")
    parser.add_argument("--dtype", choices=WIDTHS, help="the default is both")
    options = parser.parse_args()
    dtypes = [options.dtype] if options.dtype else WIDTHS
    columns = [f"{dtype}, {target}" for dtype in dtypes for target in NATIVE_TARGETS]
    largest = np.concatenate([sweep(dtype, NATIVE_TARGETS, options.step) for dtype in dtypes])
    print("| Function | Bound |", " | ".join(columns), "|")
    print("|---" * (2 + len(columns)) + "|")
    for (name, bound), row in zip(BOUNDS.items(), largest.T, strict=True):
        print(f"| {name} | {bound} |", " | ".join(f"{error:.2f}" for error in row), "|")


if __name__ == "__main__":
    main()
