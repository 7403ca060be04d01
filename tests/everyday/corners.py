"""Runs every call of the text files here on awkward arrays, through the interpreter and in NumPy.

The arrays are those of `calls.py`, but their axes may be empty, their elements are often NaN,
infinite or extreme, and any of them may be a constant. These are drawn too:

z       a scalar array             q       a number or a list for a quantile
big     a Python number            t       the name of a type
"""

import ast
import functools
import math
import re
import warnings

import numpy as np

import sketch as sk
from sketch.recording import graph_of
from tests.everyday import calls
from tests.fuzz.graphs import TYPES
from tests.interpreter import evaluate
from tests.seeds import Option, RandomTester
from tests.strict import strict_jit

CORNERS = calls.calls_in("corners.txt")
# These sum some axes before they multiply. NumPy's order differs, which shows with infinities.
REORDERED = ("optimize", "[2], [2, 0])", "m, m[:1])")
CALLS = [call for call in calls.CALLS if not any(x in call for x in REORDERED)] + CORNERS
# The refusals of calls that NumPy accepts. Any other is a fault.
LIMITS = re.compile(
    # NumPy's own code met a tensor, in a call that it does not hand over.
    r"Tensor has no (elements|truth value)|out= is not supported|Tensor.flags"
    r"|no operand is a Tensor|as a Python integer|holds no tensor|view of a plain array"
    # Python's integers past 64 bits, and numbers that NumPy wraps without a word.
    r"|is not a Tensor, an array|does not fit|must be a value that"
    # The documented limits, and calls that NumPy lets pass only for want of elements.
    r"|at most 64|ord=-?2|pad each to 3|must be a float type|wrap=True|of a 0-d tensor|bins must be"
    r"|not defined for bool and bool|not empty|must be one number"
    r"|be one number each|broadcasts to|repeats=-"
)
NUMBERS = [
    0,
    1,
    -1,
    3,
    200,
    300,
    -200,
    2**31,
    2**63 - 1,
    2**63,
    2**64,
    -(2**63) - 1,
    2.5,
    -1.5,
    1e30,
]
NUMBERS += [math.nan, math.inf, True]
SHARES = [0, 1, 0.0, 1.0, 0.5, 0.3, [0, 1], [0.25, 1], [[0.5], [0.9]], [], np.float32(0.7), 2, True]
FLOATS = ["float16", "float32", "float64", "float64"]


@functools.lru_cache(64)
def drawn(seed):
    """The arrays, and the other variables."""
    random = np.random.default_rng(seed)
    oddness = random.choice([0, 0.2, 0.6])

    def pick(options):
        return options[random.integers(len(options))]

    def length(least=0):
        return max(least, pick([0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5]))

    def array(shape, types=TYPES):
        dtype = np.dtype(pick(list(types)))
        values = random.integers(-4 * (dtype.kind in "if"), 5, shape)
        if dtype.kind == "b":
            return np.asarray(values > 2)
        if dtype.kind == "f":
            values, odd = values / 2, [math.nan, math.inf, -math.inf, -0.0]
        else:
            odd = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1]
        odd = random.choice(np.array(odd, dtype), shape)
        return np.where(random.random(shape) < oddness, odd, np.asarray(values, dtype))

    shape = [length() for _ in range(pick([0, 1, 1, 1, 2, 2, 2, 3]))]
    axis, inner = int(random.integers(len(shape) or 1)), length()
    arrays = {name: array(shape) for name in "xy"} | {name: array(shape, FLOATS) for name in "fgn"}
    arrays["mask"] = np.asarray(random.random(shape) < 0.6)
    reach = (shape[axis] if shape else 1) + (oddness > 0)
    for name, its in ("i", [length()] * pick([0, 1, 1, 2])), ("places", shape):
        kind = pick(["int8", "int32", "int64", "uint8", "uint64"])
        arrays[name] = np.asarray(random.integers(-reach * (kind < "u"), reach or 1, its), kind)
    arrays |= {"v": array([length()]), "w": array([length()]), "z": array([])}
    arrays |= {"s": np.sort(array([length()])), "short": array(shape)}
    arrays |= {"m": array([length(), inner]), "p": array([inner, length()])}
    arrays["img"] = array([length(1), length(1), length()][: pick([2, 3])])
    some = tuple(np.flatnonzero(random.random(len(shape)) < 0.6).tolist())
    others = {"axis": axis, "axes": pick([None, axis, axis - len(shape), some])}
    others |= {"keep": pick([False, True]), "k": int(random.integers(-3, 4))}
    return arrays, others | {"big": pick(NUMBERS), "q": pick(SHARES), "t": pick(list(TYPES))}


def outcome(function, *arguments):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return function(*arguments)
        except Exception as error:
            return error


def interpreted(function, arrays):
    trace = strict_jit(function).trace_of((tuple(arrays), {}))
    return trace.assemble(evaluate(graph_of(trace.sketch), arrays))


def compiled(function, arrays):
    return strict_jit(function)(*arrays)


def as_function(call, seed):
    """Returns a function that gives the call's results in a list, and its arguments."""
    arrays, others = drawn(seed)
    used = {each.id for each in ast.walk(ast.parse(f"[{call}]")) if isinstance(each, ast.Name)}
    names = sorted(used & set(arrays))
    # In some turns one of the arrays is a constant.
    names = [name for at, name in enumerate(names) if at != seed % 7 or len(names) == 1]
    text = f"lambda {', '.join(names)}: [{call}]"
    scope = calls.MODULES | others | {name: x.copy() for name, x in arrays.items()}
    return eval(text, scope), [arrays[name] for name in names]


def fault(call, seed, run=interpreted):
    """What is wrong with the call's outcome, if anything."""
    function, given = as_function(call, seed)
    wanted = outcome(function, *(each.copy() for each in given))
    found = outcome(run, *as_function(call, seed))
    if isinstance(wanted, Exception):
        kind = next(each for each in type(wanted).__mro__ if each.__module__ == "builtins")
        is_raised = isinstance(found, kind | sk.ValidationError)
        return None if is_raised else f"NumPy raises {wanted!r}, but this gives {found!r}"
    if isinstance(found, Exception):
        is_limit = isinstance(found, ValueError | IndexError) and LIMITS.search(str(found))
        return None if is_limit else f"it raises {found!r}"
    pairs = zip(found, wanted, strict=True)
    return next(filter(None, (difference(*pair, given) for pair in pairs)), None)


def difference(found, wanted, given):
    found, wanted = np.asarray(found), np.asarray(wanted)
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        return f"{found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}"
    is_right = found == wanted
    if wanted.dtype == np.uint64:
        # What NumPy makes of a float past this type's range depends on its compiler.
        is_right |= (found == 2**63) & (wanted == 0)
    if wanted.dtype.kind == "f":
        size = min(x.itemsize for x in (*given, wanted) if x.dtype.kind == "f")
        scale = np.abs(wanted[np.isfinite(wanted)], dtype=float).max(initial=1)
        with np.errstate(all="ignore"):
            is_right |= abs(found.astype(float) - wanted) <= calls.TOLERANCES[size] * scale
        is_right |= np.isnan(found) & np.isnan(wanted)
    return None if is_right.all() else f"{found[~is_right][:4]}, not {wanted[~is_right][:4]}"


def check(seed, only="", kernels=False):
    run = compiled if kernels else interpreted
    calls.require_no_faults({call: fault(call, seed, run) for call in CALLS if only in call})


OPTIONS = {"only": calls.ONLY, "kernels": Option("run kernels, not the interpreter")}
tester = RandomTester("tests.everyday.corners", check, 20, OPTIONS, seconds_per_seed=3600)


if __name__ == "__main__":
    tester.main(__doc__)
