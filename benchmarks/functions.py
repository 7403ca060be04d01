"""Times each float function against NumPy's, or SciPy's, on one thread and within the cache."""

from __future__ import annotations

import argparse
import functools
import math
import time
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

import sketch as sk

# Operands and result fit the second cache, and a call's own microsecond is a few percent.
ARRAY_BYTES = 256 * 1024
CALLS_IN_A_ROUND = 4
# NumPy's own vector code may be 4 ulp off as well.
TOLERANCE_IN_ULP = 8

_WIDE, _UNIT, _POSITIVE = (-10, 10), (-1, 1), (0.01, 100)
# The range that each operand is drawn from.
OPERANDS = {
    **dict.fromkeys(("sin", "cos", "tan"), (_WIDE,)),
    **dict.fromkeys(("arcsin", "arccos"), (_UNIT,)),
    "arctan": (_WIDE,),
    "arctan2": (_WIDE, _WIDE),
    **dict.fromkeys(("sinh", "cosh", "tanh", "arcsinh"), (_WIDE,)),
    "arccosh": ((1, 100),),
    "arctanh": (_UNIT,),
    **dict.fromkeys(("exp", "exp2", "expm1"), (_WIDE,)),
    **dict.fromkeys(("log", "log2", "log10", "log1p"), (_POSITIVE,)),
    "power": (_POSITIVE, _WIDE),
    "cbrt": (_WIDE,),
    "hypot": (_WIDE, _WIDE),
    "erf": ((-3, 3),),
    "sigmoid": (_WIDE,),
    **dict.fromkeys(("floor_divide", "remainder", "fmod"), ((-1000, 1000), _POSITIVE)),
}
_FROM_SCIPY = {"erf": special.erf, "sigmoid": special.expit}
DTYPES = ("float32", "float64")

Call = Callable[[], object]


def checked_calls(name: str, dtype: str, target: str | None) -> tuple[Call, Call]:
    """The peer's call and ours, once their results have been seen to agree."""
    count, random = ARRAY_BYTES // np.dtype(dtype).itemsize, np.random.default_rng(0)
    operands = [random.uniform(*bounds, count).astype(dtype) for bounds in OPERANDS[name]]
    s = sk.WorkloadSketch()
    s.output(getattr(sk, name)(*(s.input(count, dtype) for _ in operands)))
    ours, peer = s.compile(threads=1, target=target), _FROM_SCIPY.get(name) or getattr(np, name)
    np.testing.assert_array_max_ulp(ours(*operands), peer(*operands), TOLERANCE_IN_ULP)
    out = np.empty(count, dtype)
    return functools.partial(peer, *operands, out=out), functools.partial(ours, *operands, out=out)


def best_times(calls: Sequence[Call], rounds: int) -> list[float]:
    """Each one's quickest call, in seconds. They take turns, so that noise meets them all."""
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            for _ in range(CALLS_IN_A_ROUND):
                start = time.perf_counter()
                call()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.functions", description=__doc__)
    parser.add_argument("names", nargs="*", help="functions to time; the default is all")
    parser.add_argument("--target", help="the default is the best that runs here")
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in OPERANDS]:
        parser.error(f"no function {unknown[0]}; choose from {', '.join(OPERANDS)}")
    names = options.names or list(OPERANDS)
    pairs = [checked_calls(name, dtype, options.target) for name in names for dtype in DTYPES]
    times = iter(best_times([call for pair in pairs for call in pair], options.rounds))

    print(
        "| Function |", *(f"{each}, ns per element | NumPy's time over ours |" for each in DTYPES)
    )
    print("|---" * (1 + 2 * len(DTYPES)) + "|")
    for name in names:
        cells = []
        for dtype in DTYPES:
            theirs, ours = next(times), next(times)
            count = ARRAY_BYTES // np.dtype(dtype).itemsize
            cells.append(f"{ours / count * 1e9:.2f} | {theirs / ours:.2f} |")
        print(f"| {name}{' (SciPy)' * (name in _FROM_SCIPY)} |", *cells)


if __name__ == "__main__":
    main()
