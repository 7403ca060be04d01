"""Interval analysis: bounds on the values of a node, which prove that a check cannot fail."""

import functools
import math

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import DType, Node
from sketch.ir.scalars import astype
from sketch.symbolic import max, min

Range = tuple[float, float]
_DEEPEST = 8


def value_range(node: Node, depth: int = 0, through_floats: bool = True) -> Range:
    """Returns bounds on the elements of a node. A float may also be NaN.

    Bounds that are not found `through_floats` hold whatever the graph's float constants are.
    """
    widest = _limits(node.dtype)
    is_followed = depth < _DEEPEST and node.size and (through_floats or node.dtype.kind != "f")
    found = _from_operands(node, depth + 1, through_floats) if is_followed else None
    # What might wrap could be anything.
    return found if found and widest[0] <= found[0] <= found[1] <= widest[1] else widest


def _limits(dtype: DType) -> Range:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)


def _from_operands(node: Node, depth: int, through_floats: bool) -> Range | None:
    range_of = functools.partial(value_range, depth=depth, through_floats=through_floats)
    match node.primitive:
        case graph.Constant(value):
            return value.min().item(), value.max().item()
        case graph.Count(start):
            return start, start + node.size - 1
        case graph.Find():
            return range_of(node.operands[1])
        case graph.Label():
            return 0, node.size
        case graph.Map(function):
            return _of_map(node, function, list(map(range_of, node.operands)))
        case primitive if isinstance(primitive, graph.IndexMap | graph.Gather | graph.Sort):
            return range_of(node.operands[0])
    return None


def _of_map(node: Node, function: str, ranges: list[Range]) -> Range | None:
    """Returns bounds on a Map from the `ranges` of its operands, or None if none are known."""
    (low, high), (least, most) = ranges[0], ranges[-1]
    is_whole, is_finite = node.dtype.kind in "iu", math.isfinite(low) and math.isfinite(high)
    match function:
        case "maximum":
            return max(low, least), max(high, most)
        case "minimum":
            return min(low, least), min(high, most)
        case "where":
            return min(ranges[1][0], least), max(ranges[1][1], most)
        case "floor" | "ceil" | "rint" | "trunc" if is_finite:
            return math.floor(low), math.ceil(high)
        case "cast" if is_whole and is_finite:
            # NaN gives 0.
            ends = int(low), int(high), *[0] * (node.operands[0].dtype.kind == "f")
            return min(ends), max(ends)
        case "wrapping_cast" if is_finite:
            # What NaN gives is in the range too, and is 0 only for the narrower types.
            ends = int(low), int(high), astype(np.array(math.nan), node.dtype).item()
            return min(ends), max(ends)
        case "within" if least > 0:
            return 0, most - 1
        case "greater_equal" if node.operands[0].dtype.kind != "f" and low >= most:
            return 1, 1
        case "add" if is_whole:
            return low + least, high + most
        case "subtract" if is_whole:
            return low - most, high - least
        case "multiply" if is_whole:
            corners = [a * b for a in (low, high) for b in (least, most)]
            return min(corners), max(corners)
        case "remainder" if is_whole and least > 0:
            return 0, most - 1
        case "floor_divide" if is_whole and least > 0 and low >= 0:
            return low // most, high // least
        case "right_shift" if low >= 0 and least >= 0:
            return 0, int(high) >> int(min(least, 64))
        case "bitwise_and" if is_whole and max(low, least) >= 0:
            return 0, min(top for bottom, top in ranges if bottom >= 0)
    return None
