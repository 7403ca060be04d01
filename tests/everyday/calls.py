"""Runs the calls in the text files here on random arrays, under jit and in plain NumPy.

x, y    one shape, any types       f, g    that shape, floats      n       f with NaN and infinities
mask    that shape                 i       indices for `axis`      places  i with the rank of x
v, w    vectors of any lengths     s       a sorted vector         m, p    matrices that multiply
img     two or three longer axes   short   no axis above 8
"""

import ast
import functools
import operator
import warnings
from pathlib import Path

import numpy as np
from scipy import special

from tests.fuzz.graphs import TYPES
from tests.seeds import Option, RandomTester
from tests.strict import strict_jit


def changed(x, change, *arguments, **options):
    copy = np.copy(x)
    change(copy, *arguments, **options)
    return copy


def assigned(x, key, value):
    return changed(x, operator.setitem, key, value)


MODULES = {"np": np, "special": special, "windows": np.lib.stride_tricks.sliding_window_view}
MODULES |= {"changed": changed, "assigned": assigned}
# Of the largest finite result. NumPy's own float16 sums drift.
TOLERANCES = {2: 2e-2, 4: 3e-5, 8: 1e-11}
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 70]
# The calls fall into so many parts, which pytest can run side by side.
PARTS = 12


def calls_in(name):
    lines = Path(__file__).with_name(name).read_text("utf-8").splitlines()[1:]
    parsed = (ast.parse(f"({line},)", mode="eval").body.elts for line in lines)
    return [ast.unparse(call) for calls in parsed for call in calls]


EXACT, CLOSE = calls_in("exact.txt"), calls_in("close.txt")
CALLS = EXACT + CLOSE


@functools.cache
def drawn(seed):
    """The arrays, and the other variables."""
    random = np.random.default_rng(seed)

    def length(least=1, most=70):
        return int(random.choice([n for n in LENGTHS if least <= n <= most]))

    def array(shape, types=TYPES):
        dtype = np.dtype(random.choice(list(types)))
        values = random.normal(0, 3, shape)
        return (
            values > 0 if dtype.kind == "b" else abs(values) if dtype.kind == "u" else values
        ).astype(dtype)

    floats = ["float16", "float32", "float32", "float64"]
    rank = int(random.integers(1, 4))
    shape = [length(most=[70, 70, 17][rank - 1]) for _ in range(rank)]
    axis, rows, inner = int(random.integers(rank)), length(), length()
    arrays = {name: array(shape) for name in "xy"} | {name: array(shape, floats) for name in "fg"}
    odd = random.choice([np.nan, np.nan, np.nan, np.inf, -np.inf, -0.0], shape)
    arrays["n"] = np.where(random.random(shape) < 0.15, odd.astype(arrays["f"].dtype), arrays["f"])
    arrays["mask"] = random.random(shape) < 0.7
    kind = random.choice(["int8", "int16", "int32", "int64", "int64"])
    for name, its in ("i", [length(most=17)] * int(random.integers(1, 3))), ("places", shape):
        arrays[name] = random.integers(-shape[axis], shape[axis], its).astype(kind)
    arrays |= {"v": array(length()), "w": array(length()), "s": np.unique(array(length(), floats))}
    arrays |= {"m": array((rows, inner)), "p": array((inner, length()))}
    arrays["img"] = array([length(3), length(3), length(3, 5)][: random.integers(2, 4)])
    arrays["short"] = array([length(most=8) for _ in range(rank)])
    some = tuple(int(each) for each in np.flatnonzero(random.random(rank) < 0.6))
    axes = [None, axis, some][random.integers(3)]
    return arrays, {
        "axis": axis,
        "axes": axes,
        "keep": seed % 3 == 0,
        "k": int(random.integers(-3, 4)),
    }


def as_function(call, seed):
    """A function that gives the call's results in a list, and its arguments."""
    arrays, others = drawn(seed)
    names = sorted(
        {x.id for x in ast.walk(ast.parse(f"[{call}]")) if isinstance(x, ast.Name)} & set(arrays)
    )
    function = eval(f"lambda {', '.join(names)}: [{call}]", MODULES | others)
    return function, [arrays[name] for name in names]


def expected(call, seed):
    """None where NumPy refuses, or its version lacks the function."""
    function, arrays = as_function(call, seed)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return [np.asarray(each) for each in function(*(x.copy() for x in arrays))]
        except (TypeError, ValueError, IndexError, OverflowError, AttributeError):
            return None


def traced(call, seed):
    """The TensorInfo of each result, with nothing compiled."""
    function, arrays = as_function(call, seed)
    return strict_jit(function).trace_of((tuple(arrays), {})).returned


def fault(call, seed, **options):
    """What is wrong with the call's results, if anything."""
    if (wanted := expected(call, seed)) is None:
        return None
    function, arrays = as_function(call, seed)
    # The coarsest float that goes in or comes out.
    sizes = [x.itemsize for x in (*arrays, *wanted) if x.dtype.kind == "f"]
    for actual, right in zip(strict_jit(function, **options)(*arrays), wanted, strict=True):
        if (actual.shape, actual.dtype) != (right.shape, right.dtype):
            return f"{actual.dtype}{actual.shape}, not {right.dtype}{right.shape}"
        wrong = actual != right
        if right.dtype.kind == "f":
            wrong &= ~(np.isnan(actual) & np.isnan(right))
            if call in CLOSE:
                scale = np.abs(right[np.isfinite(right)], dtype=float).max(initial=10)
                with np.errstate(all="ignore"):
                    wrong &= ~(abs(actual.astype(float) - right) <= TOLERANCES[min(sizes)] * scale)
        if wrong.any():
            return f"{actual[wrong][:4]}, not {right[wrong][:4]} ({wrong.sum()} of {wrong.size})"
    return None


def require_no_faults(faults):
    """Takes what is wrong with each call, if anything."""
    lines = [f"{call}: {problem}" for call, problem in faults.items() if problem]
    assert not lines, "\n".join([f"{len(lines)} of {len(faults)} calls failed", *lines])


def check(seed, target=None, only="", part=None):
    """Makes each call once, on arrays of its own."""
    faults = {}
    for number, call in enumerate(CALLS):
        if only not in call or (part is not None and number % PARTS != int(part)):
            continue
        own = seed * 1000 + number
        forms = [f"{x.dtype}{x.shape}" for x in as_function(call, own)[1]]
        described = f"{call} of {forms}, with {drawn(own)[1]}"
        try:
            faults[described] = fault(call, own, target=target)
        except Exception as error:
            faults[described] = f"{type(error).__name__}: {str(error)[:600]}"
    require_no_faults(faults)


ONLY = Option("just the calls that hold this text")
OPTIONS = {"only": ONLY, "part": Option(f"just one part of the calls, from 0 to {PARTS - 1}")}
tester = RandomTester("tests.everyday.calls", check, 1, OPTIONS, seconds_per_seed=3600)


if __name__ == "__main__":
    tester.main(__doc__)
