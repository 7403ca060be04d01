"""Turns a contraction of dequantized bytes into one of 8-bit integers, with the scaling after it.

With x = (p - m) * s and w = (q - n) * t, the sum of x * w is s * t * (sum(p * q) - m * sum(q - n) -
n * sum(p)), if the padding holds m. Here p and q are the levels, m and n the zero points, and s and
t the scales.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Contraction, DType, Map, Node
from sketch.ir.view import View
from sketch.ops.builder import Builder, constant, replaced
from sketch.plan.folding import known_value
from sketch.symbolic import max, min

INT8, INT32 = np.dtype("int8"), np.dtype("int32")
# Up to so many terms, no sum outgrows 32 bits.
DEEPEST = (2**31 - 1) // 255**2
# So many steps may lie between the bytes and the contraction.
_LONGEST_SEARCH = 12
_FEW_ROWS = 16

_CASTS = (Map("cast"), Map("wrapping_cast"))


class _Affine(NamedTuple):
    """A quantized value, which is (levels - zero) * scale.

    All three have one rank, and `zero` has the type of `levels`. None stands for 0 or for 1.
    """

    levels: Node
    zero: Node | None = None
    scale: Node | None = None


def with_integer_products(outputs: Sequence[Node], byte: DType) -> list[Node]:
    """Returns the outputs, with each contraction in integers where it can be.

    `byte` is the 8-bit type that the target multiplies by int8 weights.
    """
    nodes = graph.topological_order(outputs)
    if not any(node.dtype.itemsize == 1 and node.dtype.kind in "iu" for node in nodes):
        return list(outputs)
    # The int32 sums that some wider values are casts of.
    sums: dict[Node, Node] = {}

    def rewrite(old: Node, node: Node) -> Node:
        if isinstance(node.primitive, Contraction):
            node = _in_integers(node, node.primitive, byte)
            if node.primitive == Map("cast") and node.dtype == np.float64:
                sums[node] = node.operands[0]
        elif node.primitive in _CASTS and (source := node.operands[0]) in sums:
            # From a float, a plain cast to fewer bits would saturate.
            wraps = source.dtype == np.int64 and node.dtype.kind in "iu"
            wraps |= node.primitive == Map("wrapping_cast")
            if wraps or node.dtype == np.int64:
                node = Builder(node.origin).cast(sums[source], node.dtype)
                if node.dtype == np.int64:
                    sums[node] = sums[source]
        return node

    return graph.rebuilt(outputs, rewrite)


def _in_integers(node: Node, product: Contraction, byte: DType) -> Node:
    """Returns a contraction in integers, or else as it is, with any reason in its op's detail."""
    b = Builder(node.origin)
    x, w = (_affine(b, operand, _LONGEST_SEARCH) for operand in node.operands)
    if w is None or not (node.size and w.levels.size and node.operands[0].size):
        return node
    if reason := "its input is not of 8 bits" if x is None else _reason_against(product, x, w):
        detail = f"{node.origin.detail}; in floats, since {reason}"
        return replace(node, origin=replace(node.origin, detail=detail))
    assert x is not None
    x, w = _of_type(b, x, byte), _of_type(b, w, INT8)
    levels, product = _padded(b, x, product, node.shape)
    total = b.node(product, [levels, w.levels], node.shape, INT32)
    summed = range(len(w.levels.shape) - len(product.axes) - 1, len(w.levels.shape))
    groups = w.levels.shape[summed[0] - 2]

    def by_output(value: Node) -> Node:
        """Returns a value for each output channel of the weights, shaped to meet the result."""
        *batch, own_groups, outputs = value.shape[: summed[0]]
        if own_groups * outputs > 1:
            value = b.broadcast(
                value, (*batch, *w.levels.shape[len(batch) : summed[0]], *[1] * len(summed))
            )
        worked = {product.channel_axis, *(each.axis for each in product.axes)}
        lengths = iter(batch)
        shape = [1 if axis in worked else next(lengths, 1) for axis in range(len(node.shape))]
        return b.reshape(
            value, replaced(shape, product.channel_axis, value.size // math.prod(batch))
        )

    if x.zero is not None:
        weights = _sum(b, w.levels, summed)
        if w.zero is not None:
            depth = math.prod(w.levels.shape[summed[0] :])
            weights = b.map("subtract", weights, b.map("multiply", b.cast(w.zero, INT32), depth))
        total = b.map(
            "subtract", total, b.map("multiply", b.cast(x.zero, INT32), by_output(weights))
        )
    if w.zero is not None:
        inputs = _window_sums(b, levels, product, groups, node.shape)
        total = b.map(
            "subtract", total, b.map("multiply", by_output(b.cast(w.zero, INT32)), inputs)
        )
    scales = [each for each in (x.scale, w.scale and by_output(w.scale)) if each is not None]
    result = b.cast(total, node.dtype)
    scale = b.map("multiply", *scales) if len(scales) > 1 else next(iter(scales), None)
    return result if scale is None else b.map("multiply", result, scale)


def _reason_against(product: Contraction, x: _Affine, w: _Affine) -> str:
    """Returns why this product cannot or should not be taken in integers, or "" if it can."""
    *_, groups, _, inputs = w.levels.shape[: -len(product.axes)]
    summed = slice(-len(product.axes) - 1, None)
    # Each row of a matrix may have a scale of its own.
    mixed = [product.channel_axis, *(x.axis for x in product.axes if not _is_pointwise(x))]
    if product.transposed:
        return "it is transposed"
    if groups > 1 and inputs % 4:
        return "a group's input channels are no multiple of 4"
    if math.prod(w.levels.shape[summed]) > DEEPEST:
        return f"a sum of over {DEEPEST} terms could outgrow 32 bits"
    if any(each and math.prod(each.shape[summed]) > 1 for each in w[1:]):
        return "the weights' scale or zero point varies within a sum"
    if any(each and each.shape[axis] > 1 for each in x[1:] for axis in mixed):
        return "the input's scale or zero point varies within a sum"
    known = (known_value(each.scale) for each in (x, w) if each.scale)
    if any(scale is not None and not np.isfinite(scale).all() for scale in known):
        return "a scale is not finite"
    rows = math.prod(x.levels.shape[each.axis] for each in product.axes)
    if (
        rows <= _FEW_ROWS
        and all(map(_is_pointwise, product.axes))
        and known_value(w.levels) is None
    ):
        return "so few rows do not pay for packing weights that are not constants"
    return ""


def _is_pointwise(window: graph.Sliding) -> bool:
    return window == graph.Sliding(window.axis, 1, 1, window.dilation)


def _affine(b: Builder, node: Node, depth: int) -> _Affine | None:
    """Returns how `node` is made from bytes in `depth` steps, if all but the scaling are exact."""
    if node.dtype.kind in "iu" and node.dtype.itemsize == 1:
        return _Affine(node)
    if (
        node.dtype.kind not in "if"
        or not depth
        or not isinstance(node.primitive, Map | graph.IndexMap)
    ):
        return None
    function = node.primitive.function if isinstance(node.primitive, Map) else ""
    function = "cast" if node.primitive in _CASTS else function
    orders = [node.operands, node.operands[::-1]] if function == "multiply" else [node.operands]
    for first, *others in orders if function in ("", "cast", "subtract", "multiply") else ():
        is_whole = not function or first.shape == node.shape
        if not is_whole or (inner := _affine(b, first, depth - 1)) is None:
            continue
        if not function:
            return _through(b, node, inner)
        if function == "cast":
            return None if inner.scale else inner
        other = b.reshape(
            others[0], (1,) * (len(node.shape) - len(others[0].shape)) + others[0].shape
        )
        if function == "subtract":
            zero = _as_level(b, other, inner.levels.dtype) if inner[1:] == (None, None) else None
            return inner._replace(zero=zero) if zero else None
        # float16 would round each product.
        if node.dtype.kind == "f" and node.dtype.itemsize > 2:
            return inner._replace(
                scale=b.map("multiply", inner.scale, other) if inner.scale else other
            )
    return None


def _as_level(b: Builder, zero: Node, dtype: DType) -> Node | None:
    """Returns a zero point in the type of the levels, or None if it may not fit that."""
    if (value := known_value(zero)) is not None:
        with np.errstate(all="ignore"):
            return constant(value.astype(dtype)) if (value.astype(dtype) == value).all() else None
    found = _affine(b, zero, _LONGEST_SEARCH // 2)
    return (
        found.levels
        if found and found[1:] == (None, None) and found.levels.dtype == dtype
        else None
    )


def _through(b: Builder, view: Node, inner: _Affine) -> _Affine | None:
    """Returns `inner` with the index map `view` applied to its levels, zero point and scale."""
    source, parts = view.operands[0].shape, list[Node | None]()
    for part in inner[1:]:
        if part is None or part.size == 1:
            parts.append(part and b.reshape(part, (1,) * len(view.shape)))
        elif isinstance(view.primitive, graph.Transpose):
            parts.append(b.transpose(part, view.primitive.permutation))
        elif isinstance(view.primitive, graph.Reshape | graph.Broadcast) and (
            moved := View.dense(part.shape).broadcast(source).through(view)
        ):
            parts.append(b.reshape(part, moved.distinct_shape))
        else:
            return None
    return _Affine(b.node(view.primitive, [inner.levels], view.shape), *parts)


def _of_type(b: Builder, value: _Affine, dtype: DType) -> _Affine:
    """Returns the same value with levels of `dtype`, by flipping their top bit and the zero's."""
    levels, zero, scale = value
    if levels.dtype != dtype:
        zero = zero or constant(np.zeros((1,) * len(levels.shape), levels.dtype))
        levels, zero = _flipped(b, levels, dtype), _flipped(b, zero, dtype)
    known = known_value(zero) if zero else None
    return _Affine(levels, None if known is not None and not known.any() else zero, scale)


def _flipped(b: Builder, levels: Node, dtype: DType) -> Node:
    """Returns bytes with their top bit flipped, as `dtype`. That adds or subtracts 128."""
    top = np.uint8(128).view(dtype)
    if (value := known_value(levels)) is not None:
        return constant(value.view(dtype) ^ top)
    return b.map("bitwise_xor", b.reinterpret(levels, dtype), int(top))


def _padded(
    b: Builder, x: _Affine, product: Contraction, shape: graph.Shape
) -> tuple[Node, Contraction]:
    """Returns the levels, and a contraction of them whose padding holds the zero point."""
    ends = [
        (shape[a.axis] - 1) * a.stride + a.span - a.pad_begin - x.levels.shape[a.axis]
        for a in product.axes
    ]
    if x.zero is None or max(*ends, *(each.pad_begin for each in product.axes)) <= 0:
        return x.levels, product
    if x.zero.size == 1 and (known := known_value(x.zero)) is not None:
        return x.levels, replace(product, fill=known.item())
    # Both steps wrap, so the second undoes the first.
    levels, axes = b.map("subtract", x.levels, x.zero), []
    for each, end in zip(product.axes, ends, strict=True):
        levels = b.pad(levels, each.axis, max(each.pad_begin, 0), max(end, 0), "constant")
        axes.append(replace(each, pad_begin=min(each.pad_begin, 0), pad_end=0))
    return b.map("add", levels, x.zero), replace(product, axes=tuple(axes))


def _window_sums(
    b: Builder, levels: Node, product: Contraction, groups: int, shape: graph.Shape
) -> Node:
    """Returns, for each result of a contraction, the sum of the levels that it reads."""
    channel = product.channel_axis
    if groups == 1 and all(map(_is_pointwise, product.axes)):
        return _sum(b, levels, [channel])
    taps = (each.size for each in product.axes)
    ones = constant(np.ones((groups, 1, levels.shape[channel] // groups, *taps), INT8))
    sums = b.node(product, [levels, ones], replaced(shape, channel, groups), INT32)
    return (
        sums
        if groups == 1
        else b.take(sums, channel, np.arange(groups).repeat(shape[channel] // groups))
    )


def _sum(b: Builder, levels: Node, axes: Sequence[int]) -> Node:
    """Returns the sum of the levels along `axes` in int32, as a constant if they are known."""
    if (value := known_value(levels)) is not None:
        return constant(value.sum(tuple(axes), INT32, keepdims=True))
    return b.reduce("sum", b.cast(levels, INT32), axes)
