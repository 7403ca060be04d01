"""Random functions made of loops, under `jit` against plain Python. Their steps are all exact."""

import argparse
import contextlib
import heapq
import itertools
import random
import sys
import traceback
import types
import warnings
from unittest import mock

import numpy as np

import sketch as sk
from sketch.tracing.looping import balance, skipping, visits
from sketch.tracing.tape import turns
from tests.jit import support
from tests.jit.programs.checking import MODES, described
from tests.jit.programs.world import with_source

ROWS = 70
PRELUDE = """
def helper(x, gain):
    x[1:] -= gain * x[:-1]
    return x * 0.5

class Counter:
    def __bool__(self):
        tally[0] += 1
        return tally[0] % 5 == 0

def f(a, b, frames, gain):
    c, history = {made}, np.zeros(({rows}, *a.shape), a.dtype)
    first, view, t, s, n, kept = a, b[1:], 0.0, a.max(), 0, []
    box, draws, counter = types.SimpleNamespace(u=a + 1), iter(range(10**6)), Counter()
    def closure(x):
        return x * 0.25 + c
"""
MADE = ["np.zeros(a.shape, a.dtype)", "a + b", "np.asfortranarray(a * 2)", "b", "np.ones_like(a)"]
# X, Y and Z are arrays, and K is an index into `history` or `frames`.
QUIET = [
    "X = Y * 0.5 + Z * 0.25",
    "X += gain * Y",
    "X *= 0.5",
    "X[1:-1] = 0.5 * (Y[2:] + Z[:-2])",
    "X[0] = Y[1]",
    "X[-1] = 0.0",
    "X, Y = Y, X",
    "X, Y, Z = Y, Z, X",
    "X, Y = Y, X * 0.5 - Y * 0.25",
    "X = np.roll(Y, 1, 0) - X * 0.5",
    "X = np.maximum(np.minimum(X, 3.0), -2)",
    "X = np.where(Y > gain, Z, 1.5).astype(X.dtype)",
    "X = np.clip(Y, -gain, 2)",
    "X[X < 0] = -X[X < 0]",
    "picked = X[Y > 0]",
    "X = Y.copy()",
    "X = Y",
    "X = Y[::-1]",
    "X = (Y.T * 0.5).T",
    "X = np.zeros(X.shape, X.dtype); X[1:] = b[:-1]",
    "view *= 0.5",
    "view = X[1:]",
    "X[:-1] += view * 0.25",
    "s = np.abs(X).max()",
    "X = Y / (1 + abs(s))",
    "X = helper(Y, gain)",
    "X = closure(Y)",
    "box.u *= 0.5; box.u += X",
    "X = X * 0.5 + captured.astype(X.dtype)",
    "X = X * 0.5 + table[(Y > 0).astype(int) * 2].astype(X.dtype)",
    "history[3] = X",
]
BUSY = [
    "t += 0.125",
    "t = -t",
    "n += 1",
    "X = X * 0.5 + t",
    "X[1] = t",
    "X += n / 8",
    "X /= n + 1",
    "history[K] = X",
    "history[K + 1, 1:] = history[K, :-1] * 0.5 + X[1:]",
    "history[K] += Y",
    "row = history[K]; row *= 0.5",
    "history[K : K + 2, 0] = 1.5",
    "X = X * 0.5 + frames[K]",
    "X = history[K - 1]",
    "X[0] += frames[K].max()",
    "kept.append(X)",
    "kept.append(X.max())",
    "box.u = box.u * 0.5 + X",
    "box.u, X = X, box.u",
    "captured[0] += 1",
    "n += next(draws)",
    "(m,) = itertools.islice(draws, 1); X = X + m / 4",
    "heapq.heappush(heap, len(heap))",
    "if counter: X = X + 1",
    "if K % 7 == 3: X = X - 1",
    "if K % 9 == 8: t = float(X.max())",
    "if X.max() > 1: X *= 0.5",
    "if K == 11: continue",
    "if K == 23: break",
    "X = X + table[(Y > 0).astype(int) + K // 12].astype(X.dtype)",
    "log.append(n)",
    "np.asarray(X).sort(axis=0)",
    "X = X + sum([Y[j].max() * 0.125 for j in range(2)])",
]


def _statement(draw, index, is_quiet):
    line = draw.choice(QUIET if is_quiet or draw.random() < 0.55 else BUSY)
    for letter, name in zip("XYZK", [*draw.sample("abc", 3), index], strict=True):
        line = line.replace(letter, name)
    return line


def _loop(draw, depth):
    """Returns the lines of a loop, which may hold others."""
    is_quiet, index = draw.random() < 0.45, f"i{depth}"
    count = draw.choice([[3, 6, 17, 20, 33, 64], [2, 5, 7, 18], [2, 6]][depth])
    heads = [
        [f"for {index} in range({count}):"],
        [f"for {index}, frame in enumerate(frames[:{count}]):", "    a = a * 0.5 + frame"],
        [f"{index} = 0", f"while {index} < {count}:", f"    {index} += 1"],
    ]
    lines = [f"for _ in range({count}):"] if is_quiet else draw.choice([heads[0], *heads])
    for _ in range(draw.randint(1, 5)):
        if depth < 2 and draw.random() < 0.12:
            inner = _loop(draw, depth + 1)
        else:
            is_pure = is_quiet and draw.random() < 0.9
            inner = [_statement(draw, "n % 60" if is_quiet else index, is_pure)]
        lines += [f"    {each}" for each in inner]
    if draw.random() < 0.1:
        return ["try:", *(f"    {each}" for each in lines), "except IndexError:", "    n = 5"]
    return lines


def source_of(draw):
    lines = ["if a.max() > 1e9: return None"] if draw.random() < 0.4 else []
    for _ in range(draw.randint(1, 2)):
        lines += _loop(draw, 0)
    names = ["a", "b", "c", "first", "view", "history", "s", "t", "kept", "box.u"]
    returned = ", ".join(draw.sample(names, draw.randint(2, len(names))))
    lines += ["n = float(a.min())"] if draw.random() < 0.6 else []
    prelude = PRELUDE.format(made=draw.choice(MADE), rows=ROWS)
    return prelude + "".join(f"    {each}\n" for each in [*lines, f"return n, {returned}"])


def _world(code, shape):
    world = {"np": np, "types": types, "heapq": heapq, "itertools": itertools}
    state = {"log": [], "heap": [], "tally": [0], "captured": np.ones(shape)}
    world |= state | {"table": np.array([0.5, -1, 2, 0.25, 1])}
    exec(code, world)
    return world, state


def _outcome(function, arrays, gain):
    arrays = [each.copy() for each in arrays]
    with warnings.catch_warnings(action="ignore"):
        try:
            return described(function(*arrays, gain)), arrays
        except (IndexError, ValueError) as error:
            return ["IndexError" if isinstance(error, IndexError) else "ValueError"], None


@contextlib.contextmanager
def _eager(draw):
    """Makes short loops do what only long ones would: repeat, be skipped, or go to NumPy."""
    changes = [
        (turns, {"_MOST_UNROLLED": 0}),
        (skipping, {"_COST_OF_A_SEARCH": 0}),
        (visits, {"_LEAST_FOR_SMALL": 0}),
        (balance, {"_FIRST_LOSS": 1e9, "_LATER_LOSS": 1e9}),
        (balance, {"_FIRST_LOSS": 0, "COST_OF_PLAIN": 0, "_LOSS_FOR_LATER_CALLS": 0}),
    ]
    with contextlib.ExitStack() as stack:
        for (module, values), chance in zip(changes, [0.7, 0.8, 0.6, 0.6, 0.2], strict=True):
            if draw.random() < chance:
                stack.enter_context(mock.patch.multiple(module, **values))
        yield


def check(seed, mode="default"):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    source, shape = source_of(draw), draw.choice([(9,), (40,), (6, 7), (20, 3)])
    dtype, inplace = draw.choice(["float32", "float64"]), draw.random() < 0.3
    code = with_source(source, f"random_loop_{seed}.py")
    (plain, plain_state), (world, state) = _world(code, shape), _world(code, shape)
    jitted = sk.jit(world["f"], inplace=inplace, threads=1)
    try:
        with support.forced(mode), _eager(draw):
            for gain in (0.375, 0.375, 0.1, 0.7, 0.5)[: draw.choice([2, 2, 5])]:
                shapes = shape, shape, (ROWS, *shape)
                arrays = [rng.standard_normal(each).astype(dtype) for each in shapes]
                wanted, changed = _outcome(plain["f"], arrays, gain)
                got, given = _outcome(jitted, arrays, gain)
                np.testing.assert_equal(_unsigned(got), _unsigned(wanted))
                np.testing.assert_equal(state, plain_state)
                if given is not None:
                    np.testing.assert_equal(given, changed if inplace else arrays)
    except Exception as error:
        error.add_note(f"seed {seed}, {mode}, {dtype}{shape}, {inplace=}, {gain=}\n{source}")
        raise


def _unsigned(value):
    """A maximum of two zeros may have either sign."""
    if isinstance(value, list | tuple):
        return [_unsigned(each) for each in value]
    return value + 0.0 if isinstance(value, float) else value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mode", choices=MODES, default="default")
    options, failures = parser.parse_args(), 0
    for seed in range(options.seed, options.seed + options.count):
        try:
            check(seed, options.mode)
        except Exception:
            failures += 1
            print(f"==== seed {seed}\n{traceback.format_exc(limit=-5)}", flush=True)
    print(f"{options.count - failures} of {options.count} functions agree with plain Python")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
