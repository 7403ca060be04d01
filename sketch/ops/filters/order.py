"""Filters that pick one of a window's elements by its order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.errors import ValidationError, warn
from sketch.ir.graph import Array, DType, Node
from sketch.ops.attributes import integer, real, refusal, spread
from sketch.ops.builder import FLOAT64, Builder, Value
from sketch.ops.filters import arguments as read
from sketch.ops.filters.arguments import (
    WindowPlacement,
    by,
    converted,
    describe,
    result_type,
    stored,
)


def minimum_filter(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the minimum of each window."""
    return extreme(b, "min", input, size, footprint, None, output, mode, cval, origin, axes)


def maximum_filter(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the maximum of each window."""
    return extreme(b, "max", input, size, footprint, None, output, mode, cval, origin, axes)


def minimum_filter1d(
    b: Builder, input: Value, size: Any, axis: Any = -1, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0,
) -> Node:  # fmt: skip
    """Returns the minimum of each `size` consecutive elements along `axis`."""
    axis = read.single_axis(input, axis, size, origin, mode, cval)
    return minimum_filter(b, input, size, None, output, mode, cval, origin, axes=axis)


def maximum_filter1d(
    b: Builder, input: Value, size: Any, axis: Any = -1, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0,
) -> Node:  # fmt: skip
    """Returns the maximum of each `size` consecutive elements along `axis`."""
    axis = read.single_axis(input, axis, size, origin, mode, cval)
    return maximum_filter(b, input, size, None, output, mode, cval, origin, axes=axis)


def median_filter(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the median of each window. Of two middle elements, it takes the greater."""
    taps, at = _window(input, size, footprint, mode, cval, origin, axes)
    return _ranked(b, input, int(taps.sum()) // 2, taps, at, output, mode)


def rank_filter(
    b: Builder, input: Value, rank: Any, size: Any = None, footprint: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the element at index `rank` of each sorted window: 0 is least, and -1 greatest."""
    taps, at = _window(input, size, footprint, mode, cval, origin, axes)
    count = int(taps.sum())
    if not isinstance(rank, int) or not -count <= rank < count:
        raise refusal("rank", rank, f"an integer from {-count} to {count - 1} for {count} taps")
    return _ranked(b, input, rank % count, taps, at, output, mode)


def percentile_filter(
    b: Builder, input: Value, percentile: Any, size: Any = None, footprint: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the element at `percentile` (0 to 100) of each window, without interpolating."""
    taps, at = _window(input, size, footprint, mode, cval, origin, axes)
    if not -100 <= (percentile := read.real_as_given("percentile", percentile)) <= 100:
        raise refusal("percentile", percentile, "from -100 to 100")
    count, share = int(taps.sum()), percentile + 100.0 if percentile < 0 else percentile
    return _ranked(b, input, min(int(count * share / 100), count - 1), taps, at, output, mode)


def extreme(
    b: Builder, combine: str, x: Value, size: Any, footprint: Any, structure: Any, output: Any,
    mode: Any, cval: Any, origin: Any, axes: Any, mirrored: bool = False,
) -> Node:  # fmt: skip
    """A minimum takes `structure` off each tap, and a maximum adds it."""
    dtype, axes = result_type(x, output), read.read_axes(axes, x)
    heights = None if structure is None else read.read_array("structure", structure).astype(float)
    taps: Array | None = None if heights is None else np.ones(heights.shape, bool)
    if taps is None or footprint is not None:
        taps = _footprint(size, footprint)
    if taps is not None and heights is not None and taps.shape != heights.shape:
        raise ValidationError(
            f"the footprint has shape {taps.shape} and the structure {heights.shape}; give both one"
        )
    if taps is not None:
        whole = read.full_shape("footprint", taps.shape, axes, x.ndim)
        size = taps.shape
    if mirrored:
        sizes = [int(real("size", each)) for each in spread("size", size, len(axes))]
        origin = read.mirrored_origins(spread("origin", origin, len(axes)), sizes)
    if taps is None or (heights is None and taps.all()):
        passes = read.passes(x.node, axes, size, origin, mode, cval)
        describe(b, by(read.size_of(passes, x.ndim)), mode)
        return _by_axes(b, combine, x.node, passes, dtype)

    at = WindowPlacement.of(whole, read.array_origins(origin, axes, x.ndim), [mode] * x.ndim, cval)
    describe(b, f"{int(taps.sum())} of {by(whole)}", mode)
    taps = (np.flip(taps) if mirrored else taps).reshape(whole)
    if heights is None or not heights.any():
        return stored(b, at.stencil(b, combine, b.widen(x.node), taps), dtype)
    heights = (np.flip(heights) if mirrored else heights).reshape(whole)[taps]
    return _raised(b, combine, x.node, taps, -heights if combine == "min" else heights, at, dtype)


def _footprint(size: Any, footprint: Any) -> Array | None:
    """None where a size stands for it."""
    if footprint is None:
        if size is None:
            raise ValidationError("the window is missing; pass size= or footprint=")
        return None
    if size is not None:
        warn("ignoring size because footprint is set")
    taps = read.read_array("footprint", footprint) != 0
    if not taps.any():
        raise ValidationError("the footprint has no true element; a window needs at least one")
    return np.asarray(taps)


def _by_axes(
    b: Builder, combine: str, x: Node, passes: Sequence[WindowPlacement], dtype: DType
) -> Node:
    """SciPy compares with the border as a float64 here, and stores each pass as its result."""
    for at in passes:
        x = b.widen(x)
        if x.dtype.kind in "iu" and not math.isnan(at.cval):
            # A border that always loses may as well be the type's own limit.
            limits = np.iinfo(x.dtype)
            at = at._replace(
                cval=min(at.cval, limits.max) if combine == "min" else max(at.cval, limits.min)
            )
        if converted(at.fill, x.dtype).item() != at.fill and (
            x.dtype.kind != "f" or dtype == FLOAT64
        ):
            x = b.cast(x, FLOAT64)
        x = stored(b, at.stencil(b, combine, x, np.ones(at.size, bool)), dtype)
    return stored(b, x, dtype)


def _raised(
    b: Builder,
    combine: str,
    x: Node,
    taps: Array,
    heights: Array,
    at: WindowPlacement,
    dtype: DType,
) -> Node:
    """SciPy adds the first height in float64, and the rest in the input's type, which may wrap."""
    x = b.cast(x, read.carrier(x.dtype))
    added = converted(heights, x.dtype)
    is_same_sum = x.dtype == dtype if x.dtype.kind == "f" else x.dtype.itemsize == 8
    if heights[0] == 0 or (is_same_sum and float(added[0]) == heights[0]):
        return stored(b, at.stencil(b, combine, x, taps, added), dtype)
    first = np.zeros(taps.shape, bool)
    first.flat[np.argmax(taps)] = True
    result = b.map("add", b.cast(at.stencil(b, combine, x, first), FLOAT64), float(heights[0]))
    if heights[1:].size:
        others = b.cast(at.stencil(b, combine, x, taps & ~first, added[1:]), FLOAT64)
        result = b.map(f"{combine}imum", result, others)
    return stored(b, result, dtype)


def _window(
    x: Value, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> tuple[Array, WindowPlacement]:
    axes, taps = read.read_axes(axes, x), _footprint(size, footprint)
    modes = read.on_axes("mode", mode, axes, x.ndim, "nearest")
    if taps is None:
        whole = tuple(integer("size", n, 1) for n in read.on_axes("size", size, axes, x.ndim, 1))
        at = WindowPlacement.of(whole, read.on_axes("origin", origin, axes, x.ndim, 0), modes, cval)
        return np.ones(whole, bool), at
    whole = read.full_shape("footprint", taps.shape, axes, x.ndim)
    at = WindowPlacement.of(whole, read.array_origins(origin, axes, x.ndim), modes, cval)
    return taps.reshape(whole), at


def _ranked(
    b: Builder, x: Value, rank: int, taps: Array, at: WindowPlacement, output: Any, mode: Any
) -> Node:
    count, dtype, node = int(taps.sum()), result_type(x, output), b.widen(x.node)
    combine = {0: "min", count - 1: "max"}.get(rank, "rank")
    shape = by(at.size) if taps.all() else f"{count} of {by(at.size)}"
    describe(b, shape + f", rank {rank}" * (rank != count // 2), mode)
    if combine != "rank" and taps.all():
        return _by_axes(b, combine, x.node, at.by_axes(), dtype)
    read.read_mode(mode)
    if x.ndim == 1 and combine == "rank" and node.dtype.kind != "f" and node.dtype.itemsize < 8:
        # Along a signal SciPy ranks integers, and their border, as int64.
        is_held = converted(at.fill, node.dtype) == converted(at.fill, read.INT64)
        node = node if is_held else b.cast(node, read.INT64)
    return stored(
        b, at.stencil(b, combine, node, taps, rank=int(rank) * (combine == "rank")), dtype
    )
