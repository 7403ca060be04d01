"""Sampling images at a grid of points in -1 to 1, as ONNX's GridSample does."""

from typing import Any, get_args

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ir.interpolation import Extension, InterpolatedAxis
from sketch.ir.view import inverse
from sketch.ops.attributes import choice, flag
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value, scalar

_ORDERS = {"nearest": 0, "linear": 1, "cubic": 3}


@function(2)
def grid_samples(
    b: Builder, image: Value, grid: Value, kind: str, mode: Any, align_corners: bool
) -> Value:
    """Returns an image of shape (batch, channels, *sides) at the points (batch, *others, axes).

    A point has its coordinate on the image's last side first. `mode` is an `Extension`.
    """
    order, rank = _ORDERS[choice("kind", kind, tuple(_ORDERS))], image.ndim - 2
    b.describe(f"{kind}, {choice('mode', mode, get_args(Extension))}")
    fits = grid.ndim == image.ndim and (grid.shape[0], grid.shape[-1]) == (image.shape[0], rank)
    if rank < 1 or not fits or grid.dtype.kind != "f" or not all(image.shape[2:]):
        raise ValidationError(f"a grid of {grid.info} does not give points in {image.info}")
    x, where = b.widen(image.node) if order else image.node, []
    for k, length in enumerate(image.shape[2:]):
        ranges = [*map(range, grid.shape[:-1]), range(rank - 1 - k, rank - k)]
        at = _position(b, b.widen(b.slice(grid.node, ranges)), length, align_corners)
        if mode == "nearest" and order < 3:
            at = b.map("minimum", b.map("maximum", at, 0), length - 1)
        at = at if order else _nearest(b, at, length, mode)
        where.append(b.reshape(at, (grid.shape[0], 1, *grid.shape[1:-1])))
    # What a convolution gives lies with its channels last, so that each tap is a run of memory. An
    # input lies in planes, which are sampled one by one.
    by_planes = isinstance(image.node.primitive, graph.Input)
    lying = tuple(range(image.ndim)) if by_planes else (0, *range(2, image.ndim), 1)
    axes = tuple(InterpolatedAxis(lying.index(axis)) for axis in range(2, image.ndim))
    x, *where = (b.transpose(each, lying) for each in (x, *where))
    shape = (*image.shape[:2], *grid.shape[1:-1])
    anchor = graph.Interpolate(axes, order, mode, "given", is_keys=order == 3)
    samples = b.node(anchor, [x, scalar(0, x.dtype), *where], [shape[axis] for axis in lying])
    return Value(b.cast(b.transpose(samples, inverse(lying)), image.dtype))


def _position(b: Builder, share: Node, length: int, align_corners: bool) -> Node:
    """Returns the index that a share from -1 to 1 stands for."""
    share = b.map("add", share, 1)
    if flag("align_corners", align_corners):
        return b.map("multiply", b.map("divide", share, 2), length - 1)
    return b.map("divide", b.map("subtract", b.map("multiply", share, length), 1), 2)


def _nearest(b: Builder, at: Node, length: int, mode: Extension) -> Node:
    """Rounds a position with halves going to even, which it does once that has been reflected."""
    if mode in ("mirror", "reflect") and length > 1:
        low, span = (0, length - 1) if mode == "mirror" else (-0.5, length)
        turned = b.map("remainder", b.map("subtract", at, low), 2 * span)
        at = b.map("subtract", low + span, b.map("abs", b.map("subtract", turned, span)))
    return b.map("rint", at)
