"""Bounds the values of a formula's terms, which shows when a sum is exact and an index in range."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import DType

# More than one rounding to float16 can add.
_SLACK = 2.0**-9
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_WHOLE = {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "rint": round}


class ValueSpan(NamedTuple):
    """Values from `low` to `high`. Only an endless span holds NaN."""

    low: float = -math.inf
    high: float = math.inf
    # A power of two that divides each value, or 0. A float that has one has not been rounded.
    grain: float = 0

    @property
    def largest(self) -> float:
        """A bound on the magnitude of the values."""
        return max(-self.low, self.high)


def span_of_type(dtype: DType) -> ValueSpan:
    """Returns the span of all the values of a type."""
    if dtype.kind in "iu":
        return ValueSpan(np.iinfo(dtype).min, np.iinfo(dtype).max, 1)
    return ValueSpan(0, 1, 1) if dtype.kind == "b" else ValueSpan()


def span_of_number(number: Any) -> ValueSpan:
    """Returns the span of one Python number."""
    if not math.isfinite(number):
        return ValueSpan()
    return ValueSpan(number, number, 1 / number.as_integer_ratio()[1])


def span_of_any(spans: Sequence[ValueSpan]) -> ValueSpan:
    """Returns the span of a value that lies in one of these."""
    lows, highs, grains = zip(*spans, strict=True)
    return ValueSpan(min(lows), max(highs), min(grains))


def span_of_sum(spans: Sequence[ValueSpan], dtype: DType) -> ValueSpan:
    """Returns the span of a sum. It has a grain only if no order of adding would round."""
    low, high = sum(min(x.low, 0) for x in spans), sum(max(x.high, 0) for x in spans)
    total = _held(ValueSpan(low, high, min(x.grain for x in spans)), dtype)
    return total if total.grain else ValueSpan()


def span_of_map(function: str, spans: Sequence[ValueSpan], dtype: DType) -> ValueSpan:
    """Returns the span of a scalar function's result, which has that type."""
    spans = spans[1:] if function == "where" else spans
    if dtype.kind == "b" or any(x.largest == math.inf for x in spans):
        return span_of_type(dtype)
    a, b = spans[0], spans[-1]
    if function == "where":
        return span_of_any(spans)
    if function in ("minimum", "maximum"):
        pick = min if function == "minimum" else max
        return ValueSpan(pick(a.low, b.low), pick(a.high, b.high), min(a.grain, b.grain))
    if function in _ARITHMETIC:
        ends = list(itertools.starmap(_ARITHMETIC[function], itertools.product(a[:2], b[:2])))
        grain = a.grain * b.grain if function == "multiply" else min(a.grain, b.grain)
        return _held(ValueSpan(min(ends), max(ends), grain), dtype)
    if function == "abs":
        return _held(ValueSpan(0, a.largest, a.grain), dtype)
    if function == "floor_divide" and dtype.kind != "f" and b.low == b.high > 0:
        return ValueSpan(a.low // b.low, a.high // b.low, 1)
    if function in ("cast", "wrapping_cast") and dtype.kind == "f":
        return _held(a, dtype)
    if function in ("cast", "wrapping_cast", *_WHOLE):
        whole: Any = _WHOLE.get(function, math.trunc)
        return _held(ValueSpan(whole(a.low), whole(a.high), 1), dtype)
    return span_of_type(dtype)


def _held(exact: ValueSpan, dtype: DType) -> ValueSpan:
    """Returns the span of exact results once a type has wrapped or rounded them."""
    if dtype.kind != "f":
        limits = span_of_type(dtype)
        return exact if limits.low <= exact.low and exact.high <= limits.high else limits
    info = np.finfo(dtype)
    if not exact.largest < float(info.max) / 2:
        return ValueSpan()
    if exact.grain >= float(info.tiny) and exact.largest < exact.grain * 2.0 ** (info.nmant + 1):
        return exact
    return ValueSpan(exact.low - abs(exact.low) * _SLACK, exact.high + abs(exact.high) * _SLACK)
