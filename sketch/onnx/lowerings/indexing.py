"""Ops that move elements without computing on them."""

import itertools
import math
from typing import Literal

import numpy as np

from sketch import ops
from sketch.ir.rounding import ceil_div
from sketch.onnx import table
from sketch.onnx.table import Context, Flag, Ints, axes_of, axis_of, lowers, require
from sketch.tensor import Tensor

table.lower_each({"Concat": lambda *xs, axis: ops.concatenate(xs, axis=axis)})


def along(axis: int, part: slice | int) -> tuple[slice | int, ...]:
    return (*[slice(None)] * axis, part)


def moved(x: Tensor, axis: int, place: int) -> Tensor:
    others = [each for each in range(x.ndim) if each != axis]
    return ops.transpose(x, (*others[:place], axis, *others[place:]))


@lowers("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: Flag = 0) -> Tensor:
    if not allowzero:
        rank = x.ndim
        require(0 not in shape[rank:], f"a 0 in shape {shape} copies an axis that {x.shape} lacks")
        shape = tuple(length or x.shape[axis] for axis, length in enumerate(shape))
    require(min(shape, default=0) >= -1, f"shape {shape} has a length below -1")
    return ops.reshape(x, shape)


@lowers("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    require(abs(axis) <= x.ndim, f"axis {axis} is out of range for shape {x.shape}")
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@lowers("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return ops.squeeze(x, axis=None if axes is None else table.axis_set(axes, x.ndim))


@lowers("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return ops.expand_dims(x, axis=axes)


@lowers("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    require(min(perm or [0]) >= 0, f"perm {perm} must count the axes from 0")
    return ops.transpose(x, perm)


@lowers("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    """Unlike broadcast_to, a 1 in `shape` keeps the input's length."""
    pairs = itertools.zip_longest(reversed(x.shape), reversed(shape), fillvalue=1)
    return ops.broadcast_to(x, [own if wanted == 1 else wanted for own, wanted in pairs][::-1])


@lowers("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    require(len(repeats) == x.ndim, f"repeats {repeats} must match the axes of {x.shape}")
    for axis, count in enumerate(repeats):
        if count != 1:
            before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = ops.broadcast_to(ops.expand_dims(x, axis), (*before, count, length, *after))
            x = ops.reshape(copies, (*before, count * length, *after))
    return x


@lowers("Slice")
def slice_axes(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    axes = axes_of(range(len(starts)) if axes is None else axes, x.ndim)
    steps = (1,) * len(starts) if steps is None else steps
    require(
        len(starts) == len(ends) == len(axes) == len(steps),
        f"starts {starts}, ends {ends}, axes {axes} and steps {steps} differ in length",
    )
    require(0 not in steps, f"steps {steps} must not be 0")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # ONNX clamps a start before the first element to it, where Python gives nothing.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@lowers("Split")
def split_axis(
    x: Tensor,
    split: Ints | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
    node: Context,
) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    length, count = x.shape[axis], len(node.outputs)
    require(num_outputs in (None, count), f"num_outputs is {num_outputs}, but it has {count}")
    require(not split or num_outputs is None, "give split or num_outputs, not both")
    require(split or num_outputs or node.opset < 18, "from opset 18 it needs split or num_outputs")
    if not split:
        size = ceil_div(length, count)
        split = (size,) * (count - 1) + (size if node.opset < 18 else length - size * (count - 1),)
    require(
        len(split) == count and sum(split) == length and min(split) >= 0,
        f"an axis of {length} does not split into {count} outputs of lengths {split}",
    )
    edges = itertools.pairwise(itertools.accumulate(split, initial=0))
    return [x[along(axis, slice(start, end))] for start, end in edges]


@lowers("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: Tensor | float | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
    node: Context,
) -> Tensor:
    """A negative pad crops. Before opset 11 the value is an attribute, and arrives as a number."""
    rank = x.ndim
    axes = axes_of(range(rank) if axes is None else axes, rank)
    require(len(pads) == 2 * len(axes), f"pads {pads} must have two numbers for each of {axes}")
    widths, kept = [(0, 0)] * rank, [slice(None)] * rank
    for axis, begin, end in zip(axes, pads, pads[len(axes) :], strict=False):
        length = x.shape[axis] + begin + end
        require(length >= 0, f"pads {pads} crop more than shape {x.shape} holds")
        start, stop = max(-begin, 0), x.shape[axis] - max(-end, 0)
        if start <= stop:
            widths[axis], kept[axis] = (max(begin, 0), max(end, 0)), slice(start, stop)
        else:
            widths[axis], kept[axis] = (length, 0), slice(0)
    if min(pads, default=0) < 0:
        x = x[tuple(kept)]
    if max(pads, default=0) <= 0:
        return x
    if mode != "constant" or value is None:
        return ops.pad(x, widths, mode=mode)
    if not isinstance(value, Tensor):
        return ops.pad(x, widths, constant_values=value)
    require(value.size == 1, f"constant_value must be a scalar, not of shape {value.shape}")
    if (number := node.known.scalar(value)) is not None:
        return ops.pad(x, widths, constant_values=number)
    inside = ops.pad(node.filled(x.shape, np.ones((), bool)), widths)
    return ops.where(inside, ops.pad(x, widths), ops.reshape(value, ()))


@lowers("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: Flag, node: Context) -> Tensor:
    require(x.ndim >= 2, f"shape {x.shape} has no rows and columns")
    require(k is None or k.size == 1, "k must be a scalar")
    rows, columns = (node.sketch.constant(np.arange(length)) for length in x.shape[-2:])
    offsets = columns - ops.expand_dims(rows, 1)
    diagonal = 0 if k is None else ops.reshape(k, ())
    keep = offsets >= diagonal if upper else offsets <= diagonal
    return ops.where(keep, x, x.dtype.type(0))


@lowers("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    n, c, h, w = _image_shape(x, blocksize)
    depth, rest = divmod(c, blocksize**2)
    require(not rest, f"{c} channels do not divide into blocks of {blocksize}x{blocksize}")
    channels = (blocksize, blocksize, depth) if mode == "DCR" else (depth, blocksize, blocksize)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = ops.transpose(ops.reshape(x, (n, *channels, h, w)), order)
    return ops.reshape(blocks, (n, depth, h * blocksize, w * blocksize))


@lowers("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    n, c, h, w = _image_shape(x, blocksize)
    require(h % blocksize == w % blocksize == 0, f"{h}x{w} is no multiple of {blocksize}")
    h, w = h // blocksize, w // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = ops.transpose(ops.reshape(x, (n, c, h, blocksize, w, blocksize)), order)
    return ops.reshape(blocks, (n, c * blocksize**2, h, w))


def _image_shape(x: Tensor, blocksize: int) -> Ints:
    require(x.ndim == 4, f"shape {x.shape} must have four axes")
    require(blocksize > 0, f"blocksize {blocksize} must be positive")
    return x.shape
