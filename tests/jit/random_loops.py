"""Random functions made of loops, under `jit` against plain Python. Their steps are all exact."""

import collections
import contextlib
import heapq
import io
import itertools
import math
import random
import types
import warnings
from unittest import mock

import numpy as np
from scipy import ndimage

import sketch as sk
from sketch.tracing.looping import balance, skipping, visits
from sketch.tracing.replay import replayer, schedules, scheduling
from sketch.tracing.tape import costs, turns
from tests.jit import support
from tests.jit.programs.checking import MODE, described
from tests.jit.programs.world import with_source
from tests.seeds import Option, RandomTester

ROWS = 70
_ERRORS = (IndexError, ValueError, ZeroDivisionError)
PRELUDE = """
def helper(x, gain):
    x[1:] -= gain * x[:-1]
    return x * 0.5

class Counter:
    def __bool__(self):
        tally[0] += 1
        return tally[0] % 5 == 0

class Solver:
    RATE = 0.5
    def __init__(self, u):
        self.u, self.time = u, 0.0
    def step(self, force):
        self.u *= self.RATE
        self.u += force * 0.25
        self.time += 0.5
    def __call__(self, x, shift=0.125, *, scale=1.0):
        return x * scale + shift
    @property
    def half(self):
        return self.u * 0.5

Scaled = collections.namedtuple("Scaled", "array by")

def scaled(x, by=0.25):
    return Scaled(x * by, by)

def bump():
    global count
    count += 1

def f(a, b, frames, gain):
    c, history = {made}, np.zeros(({rows}, *a.shape), a.dtype)
    first, view, t, s, n, kept = a, b[1:], 0.0, a.max(), 0, []
    box, draws, counter = types.SimpleNamespace(u=a + 1), iter(range(10**6)), Counter()
    def closure(x):
        return x * 0.25 + c
"""
PYTHONIC_PRELUDE = """
    trail, state, options, picked = [1.0, 2.0], {"u": a * 2}, {"rate": 0.5, "shift": 1}, None
    solver, rng = Solver(b * 2), np.random.default_rng(1)
    alias, other, vars_of_solver = options, solver, solver.__dict__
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
# These are for loops that are replayed, and are about what Python does between the steps.
PYTHONIC = [
    "t = min(0.5, 1 / (1 + abs(X).max()), t + 0.25)",
    "X = Y * 0.5 + Z / (2 + abs(Y).max())",
    "s = X.min() * 0.5; Y = Y * 0.5 - s * 0.25",
    "X = sum(np.roll(Y, j, 0) * 0.25 for j in (-1, 0, 1) if j)",
    "X, Y = [each * 0.5 for each in (Y, X)]",
    "for j, each in enumerate((X, Y)): each *= 0.5 / (j + 1)",
    "kept.append((K, X[1:], [t])); X *= 0.5",
    "kept += [X[0].copy()]; n = len(kept)",
    "pair = [X, t]; kept.append(pair); pair.append(K); kept.append(pair)",
    "trail.append(float(X.max())); X = X * 0.5 + (trail[-1] - trail[-2]) * 0.125",
    "trail[0] = t; t = trail[0] * 0.5 + trail[1]",
    "trail[K % 2] = float(n)",
    "trail[-1] = 0.5; t = trail[-1] + trail[0] * 0.25",
    "state['u'] = state['u'] * 0.5 + X; Y = state.get('u') * state.get('none', 0.5)",
    "state['u'], X = X, state['u']",
    "state[K] = t",
    "for key, each in options.items(): t = t * 0.5 + each",
    "alias['rate'] = t * 0.5; X = X * 0.5 + options['rate']",
    "solver.step(X)",
    "X = solver(Y, scale=0.25)",
    "t = solver.time; solver.u[1:] -= X[:-1] * 0.25",
    "other.u, solver.time = X, solver.time + 1",
    "X = X * 0.5 + solver.half",
    "vars_of_solver['time'] = solver.time + 0.5; X = X * 0.5 + solver.time / 64",
    "X, t = scaled(*[Y], **{'by': 0.5})",
    "X = scaled(Y).array",
    "bump(); X = X * 0.5 + count / 64",
    "X = X * 0.5 + rng.random(X.shape).astype(X.dtype)",
    "X = X * 0.5 + rng.uniform(0, 1 + abs(float(Y.max()))); t = rng.random()",
    "if rng.random() < 0.3: X = X * 0.5",
    "if K % 3 == 0: print(K, f'{X.max() + 1:.3f} {t!r}', end='|')",
    "if K % 4 == 1: picked = X * 2",
    "X = X * 0.5 + math.sqrt(n % 7) * np.float32(0.25)",
    "X = X * 0.5 + len(Y[Y > 0]) / 64",
    "X = X * 0.5 + (Y[Y > 0].max() if (Y > 0).any() else 0)",
    "X = np.sort(Y, axis=0) * 0.5 + np.roll(Z, K, 0) * 0.25",
    "np.add.at(X, [0, 0, 1], 0.25); Y = Y * 0.5 + X * 0.25",
    "np.multiply(Y, 0.5, out=X); Z = Z * 0.5 + X",
    "X[K % 5] = Y[0]; Z = X * 0.5",
    "X[: K % 4] *= 0.5",
    "X = np.asarray(X); X[0] += 1; Y = Y * 0.5 + X * 0.25",
    "X = np.gradient(Y, axis=0) * 0.5",
    "X = np.concatenate(np.split(Y, [2])[::-1]) * 0.5",
    "t = t * 0.5 if isinstance(t, float) and t is not None else 0.5",
    "X = ndimage.maximum_filter(Y, 3) * 0.5",
    "X = ndimage.grey_erosion(Y, footprint=np.indices([3] * Y.ndim)[0] != K // 20)",
    "trail.append(t); t = max(trail[-3:]) * 0.5 + 0.25; kept.append(dict(t=t, x=+X))",
    "t = 1 / (K - 29)",
    "t = math.nan if K == 26 else 0.5; X = np.maximum(X, t) if n < 0 else X + (Y < t)",
]


def _statement(draw, index, is_quiet, is_replayed):
    line = draw.choice(QUIET if is_quiet or draw.random() < 0.55 else BUSY)
    if is_replayed and draw.random() < 0.5:
        line = draw.choice(PYTHONIC)
    for letter, name in zip("XYZK", [*draw.sample("abc", 3), index], strict=True):
        line = line.replace(letter, name)
    return line


def _loop(draw, depth, is_replayed):
    """Returns the lines of a loop, which may hold others."""
    is_quiet, index = draw.random() < (0.1 if is_replayed else 0.45), f"i{depth}"
    outermost = [20, 33, 64] if is_replayed else [3, 6, 17, 20, 33, 64]
    count = draw.choice([outermost, [2, 5, 7, 18], [2, 6]][depth])
    heads = [
        [f"for {index} in range({count}):"],
        [f"for {index}, frame in enumerate(frames[:{count}]):", "    a = a * 0.5 + frame"],
        [f"{index} = 0", f"while {index} < {count}:", f"    {index} += 1"],
    ]
    if is_replayed:
        heads.append([f"for {index} in itertools.islice(itertools.count(), {count}):"])
    lines = [f"for _ in range({count}):"] if is_quiet else draw.choice([heads[0], *heads])
    for _ in range(draw.randint(1, 5)):
        if depth < 2 and draw.random() < 0.12:
            inner = _loop(draw, depth + 1, is_replayed)
        else:
            is_pure = is_quiet and draw.random() < 0.9
            inner = [_statement(draw, "n % 60" if is_quiet else index, is_pure, is_replayed)]
        lines += [f"    {each}" for each in inner]
    if draw.random() < 0.1:
        return ["try:", *(f"    {each}" for each in lines), "except IndexError:", "    n = 5"]
    return lines


def source_of(draw, is_replayed):
    lines = ["if a.max() > 1e9: return None"] if draw.random() < 0.4 or is_replayed else []
    for _ in range(draw.randint(1, 2)):
        lines += _loop(draw, 0, is_replayed)
    names = ["a", "b", "c", "first", "view", "history", "s", "t", "kept", "box.u"]
    returned = ", ".join(draw.sample(names, draw.randint(2, len(names))))
    lines += ["n = float(a.min())"] if draw.random() < 0.6 else []
    prelude = PRELUDE.format(made=draw.choice(MADE), rows=ROWS)
    if is_replayed:
        prelude += PYTHONIC_PRELUDE
        returned += ", trail, state, options, picked, solver.u, solver.time, count, rng.random()"
    return prelude + "".join(f"    {each}\n" for each in [*lines, f"return n, {returned}"])


def _world(code, shape):
    world = {"np": np, "types": types, "heapq": heapq, "itertools": itertools}
    world |= {"collections": collections, "math": math, "count": 0, "ndimage": ndimage}
    state = {"log": [], "heap": [], "tally": [0], "captured": np.ones(shape)}
    world |= state | {"table": np.array([0.5, -1, 2, 0.25, 1])}
    exec(code, world)
    return world, state


def _outcome(function, arrays, gain):
    arrays = [each.copy() for each in arrays]
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            return [described(function(*arrays, gain)), out.getvalue()], arrays
        except _ERRORS as error:
            return [next(x for x in _ERRORS if isinstance(error, x)), out.getvalue()], None


@contextlib.contextmanager
def replaying(has_kernels=True):
    """Has any loop of more than 16 turns replayed from its third, however little that gains."""
    with (
        mock.patch.object(costs, "BEFORE_REPLAY", 0),
        mock.patch.object(costs, "FIRST_ALLOWANCE", 1e9),
        mock.patch.object(balance.Balance, "gains_by_replay", lambda *_: True),
        mock.patch.object(schedules, "_CALL", -1e3 if has_kernels else 1e9),
        mock.patch.object(scheduling, "overhead_of", lambda *_: 0),
        mock.patch.multiple(replayer, _LEAST_GAIN=0, _MOST_LOSS=1e18),
    ):
        yield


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


def check(seed, mode="default", replayed=False):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    source, shape = source_of(draw, replayed), draw.choice([(9,), (40,), (6, 7), (20, 3)])
    dtype, inplace = draw.choice(["float32", "float64"]), draw.random() < 0.3
    code = with_source(source, f"random_loop_{seed}.py")
    (plain, plain_state), (world, state) = _world(code, shape), _world(code, shape)
    jitted = sk.jit(world["f"], inplace=inplace, threads=1)
    print(f"{source}\n{dtype}{shape}, {inplace=}")
    with support.forced(mode), replaying(seed % 3 > 0) if replayed else _eager(draw):
        for gain in (0.375, 0.375, 0.1, 0.7, 0.5)[: draw.choice([2, 2, 5])]:
            print(f"{gain=}")
            shapes = shape, shape, (ROWS, *shape)
            arrays = [rng.standard_normal(each).astype(dtype) for each in shapes]
            wanted, changed = _outcome(plain["f"], arrays, gain)
            got, given = _outcome(jitted, arrays, gain)
            np.testing.assert_equal(_unsigned(got), _unsigned(wanted))
            np.testing.assert_equal(state, plain_state)
            if given is not None:
                np.testing.assert_equal(given, changed if inplace else arrays)


def _unsigned(value):
    """A maximum of two zeros may have either sign."""
    if isinstance(value, list | tuple):
        return [_unsigned(each) for each in value]
    return value + 0.0 if isinstance(value, float) else value


OPTIONS = {"mode": MODE, "replayed": Option("add Python's own objects, and replay the turns")}
tester = RandomTester("tests.jit.random_loops", check, 500, OPTIONS)


if __name__ == "__main__":
    tester.main(__doc__)
