"""Grey and binary morphology."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.errors import UnsupportedCall, ValidationError, refusals_led_by
from sketch.ir.graph import Array, DType, Flood, Node, Shape
from sketch.ir.view import inverse
from sketch.ops.attributes import integer, plain, real, several_axes, spread
from sketch.ops.builder import BOOL, Builder, Value, scalar
from sketch.ops.filters import arguments as read
from sketch.ops.filters.arguments import WindowPlacement, by, result_type
from sketch.ops.filters.objects import without_single_axes
from sketch.ops.filters.order import extreme

MOST_ITERATIONS = 10_000
_MOST_STRUCTURE_AXES = 15
# A flood of so many elements puts a last axis first if it is shorter than this, as channels are.
_TURNED_FROM, _SHORTEST_ROW = 1 << 14, 8


def grey_erosion(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, structure: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the minimum of each window, after subtracting `structure` from it."""
    return extreme(b, "min", input, size, footprint, structure, output, mode, cval, origin, axes)


def grey_dilation(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, structure: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the maximum of each mirrored window, after adding `structure` to it."""
    window = size, footprint, structure
    return extreme(b, "max", input, *window, output, mode, cval, origin, axes, mirrored=True)


def grey_opening(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, structure: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the dilation of the erosion, which removes bright details smaller than the window."""
    window, border = (size, footprint, structure), (mode, cval, origin)
    eroded = Value(grey_erosion(b, input, *window, _between(input, structure), *border, axes=axes))
    return grey_dilation(b, eroded, *window, result_type(input, output), *border, axes=axes)


def grey_closing(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, structure: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the erosion of the dilation, which removes dark details smaller than the window."""
    window, border = (size, footprint, structure), (mode, cval, origin)
    dilated = Value(
        grey_dilation(b, input, *window, _between(input, structure), *border, axes=axes)
    )
    return grey_erosion(b, dilated, *window, result_type(input, output), *border, axes=axes)


def white_tophat(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, structure: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the input minus its `grey_opening`, which leaves the small bright details."""
    opened = grey_opening(
        b, input, size, footprint, structure, output, mode, cval, origin, axes=axes
    )
    is_binary = input.dtype == opened.dtype == BOOL
    return _into(b, "bitwise_xor" if is_binary else "subtract", input.node, opened, opened.dtype)


def black_tophat(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, structure: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the `grey_closing` minus the input, which leaves the small dark details."""
    closed = grey_closing(
        b, input, size, footprint, structure, output, mode, cval, origin, axes=axes
    )
    is_binary = input.dtype == closed.dtype == BOOL
    return _into(b, "bitwise_xor" if is_binary else "subtract", closed, input.node, closed.dtype)


def morphological_gradient(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, structure: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the grey dilation minus the grey erosion."""
    window, border = (size, footprint, structure), (mode, cval, origin)
    dilated = grey_dilation(b, input, *window, None, *border, axes=axes)
    eroded = grey_erosion(b, input, *window, output, *border, axes=axes)
    is_binary = input.dtype == eroded.dtype == BOOL
    return _into(b, "bitwise_xor" if is_binary else "subtract", dilated, eroded, eroded.dtype)


def morphological_laplace(
    b: Builder, input: Value, size: Any = None, footprint: Any = None, structure: Any = None,
    output: Any = None, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the grey dilation plus the grey erosion, minus twice the input."""
    window, border = (size, footprint, structure), (mode, cval, origin)
    dilated = grey_dilation(b, input, *window, None, *border, axes=axes)
    result = grey_erosion(b, input, *window, output, *border, axes=axes)
    for function, other in (("add", dilated), ("subtract", input.node), ("subtract", input.node)):
        result = _into(b, function, result, other, result.dtype)
    return result


def binary_erosion(
    b: Builder, input: Value, structure: Any = None, iterations: Any = 1,
    mask: Value | None = None, output: Any = None, border_value: Any = 0, origin: Any = 0,
    brute_force: Any = False, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns True where every element under `structure` is nonzero."""
    return _binary(
        b, ["min"], input, structure, iterations, mask, output, border_value, origin, axes
    )


def binary_dilation(
    b: Builder, input: Value, structure: Any = None, iterations: Any = 1,
    mask: Value | None = None, output: Any = None, border_value: Any = 0, origin: Any = 0,
    brute_force: Any = False, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns True where any element under the mirrored `structure` is nonzero."""
    return _binary(
        b, ["max"], input, structure, iterations, mask, output, border_value, origin, axes
    )


def binary_opening(
    b: Builder, input: Value, structure: Any = None, iterations: Any = 1, output: Any = None,
    origin: Any = 0, mask: Value | None = None, border_value: Any = 0, brute_force: Any = False,
    *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the dilation of the erosion, which removes objects smaller than `structure`."""
    steps = ["min", "max"]
    return _binary(b, steps, input, structure, iterations, mask, output, border_value, origin, axes)


def binary_closing(
    b: Builder, input: Value, structure: Any = None, iterations: Any = 1, output: Any = None,
    origin: Any = 0, mask: Value | None = None, border_value: Any = 0, brute_force: Any = False,
    *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the erosion of the dilation, which fills holes smaller than `structure`."""
    steps = ["max", "min"]
    return _binary(b, steps, input, structure, iterations, mask, output, border_value, origin, axes)


def binary_propagation(
    b: Builder, input: Value, structure: Any = None, mask: Value | None = None, output: Any = None,
    border_value: Any = 0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the input dilated within `mask` until nothing changes."""
    return _binary(b, ["max"], input, structure, 0, mask, output, border_value, origin, axes)


def binary_fill_holes(
    b: Builder, input: Value, structure: Any = None, output: Any = None, origin: Any = 0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns True for the nonzero elements, and for zeros with no path to the outside."""
    zeros, nothing = b.map("invert", b.cast(input.node, BOOL)), scalar(False, BOOL)
    seeds = Value(b.broadcast(nothing, input.shape))
    outside = _binary(b, ["max"], seeds, structure, 0, Value(zeros), None, 1, origin, axes)
    return b.cast(b.map("invert", outside), BOOL if output is None else result_type(input, output))


def generate_binary_structure(rank: int, connectivity: int) -> Array:
    """Returns a bool `structure` with `rank` axes of length 3.

    connectivity: on how many axes a true element may differ from the centre. In two dimensions,
        1 gives a cross and 2 a full square.
    """
    with refusals_led_by("ndimage.generate_binary_structure:"):
        rank = max(integer("rank", plain(rank), -(2**63), _MOST_STRUCTURE_AXES), 0)
        most = max(real("connectivity", plain(connectivity)), 1)
    return np.asarray((np.indices((3,) * rank) != 1).sum(0) <= most)


def _between(x: Value, structure: Any) -> DType:
    """The type between two passes. In SciPy, a structure can raise a bool to 2."""
    return x.dtype if structure is None else read.carrier(x.dtype)


def _into(b: Builder, function: str, left: Node, right: Node, dtype: DType) -> Node:
    """As NumPy's ufunc with `out=` of `dtype`."""
    common = np.result_type(left.dtype, right.dtype)
    if not np.can_cast(common, dtype, "same_kind") or (
        common == BOOL and function != "bitwise_xor"
    ):
        raise UnsupportedCall(
            f"cannot {function} {left.dtype} and {right.dtype} into {dtype}; "
            "cast the input to the type that the result should have"
        )
    return b.cast(b.map(function, b.cast(left, common), b.cast(right, common)), dtype)


def _binary(
    b: Builder, steps: list[str], x: Value, structure: Any, iterations: Any, mask: Value | None,
    output: Any, border_value: Any, origin: Any, axes: Any,
) -> Node:  # fmt: skip
    if not isinstance(iterations, int):
        raise UnsupportedCall(f"iterations={iterations!r} must be an integer")
    integer("iterations", max(int(iterations), 1), 1, MOST_ITERATIONS)
    if mask is not None and mask.shape != x.shape:
        raise ValidationError(f"the mask has shape {mask.shape}; give it the input's, {x.shape}")
    border = bool(read.number("border_value", border_value))
    result = b.cast(x.node, BOOL)
    for combine in steps:
        at, footprint = _placed(combine, x.ndim, structure, origin, axes, border)
        repeats = ", until nothing changes" if iterations < 1 else f", {iterations} times"
        b.describe(f"{np.count_nonzero(footprint)} of {by(at.size)}{repeats * (iterations != 1)}")
        if iterations < 1:
            result = _settled(b, combine, result, mask, _offsets(at, footprint), border)
        for _ in range(iterations):
            changed = b.broadcast(scalar(combine == "min", BOOL), x.shape)
            if footprint.any():
                changed = at.stencil(b, combine, result, footprint)
            if mask is not None:
                changed = b.map("where", b.cast(mask.node, BOOL), changed, result)
            result = changed
    return b.cast(result, BOOL if output is None else result_type(x, output))


def _placed(
    combine: str, rank: int, structure: Any, origin: Any, axes: Any, border: bool
) -> tuple[WindowPlacement, Array]:
    """Returns where a binary step's window lies, and its footprint. A dilation's is mirrored."""
    axes = several_axes(axes, rank, "axes")
    taps = generate_binary_structure(len(axes), 1)
    taps = taps if structure is None else read.read_array("structure", structure) != 0
    whole, origins = (
        read.full_shape("structure", taps.shape, axes, rank),
        spread("origin", origin, len(axes)),
    )
    if combine == "max":
        taps, origins = np.flip(taps), tuple(read.mirrored_origins(origins, taps.shape))
    placed = read.array_origins(origins, axes, rank)
    return WindowPlacement.of(whole, placed, ["constant"] * rank, int(border)), np.reshape(
        taps, whole
    )


def _offsets(at: WindowPlacement, footprint: Array) -> list[Shape]:
    """Returns where each tap lies, from the element whose window it is in."""
    centre = np.array(at.size, int) // 2 + np.array(at.origins, int)
    return list(map(tuple, (np.argwhere(footprint) - centre).tolist()))


def lacks_centre(rank: int, structure: Any, origin: Any, axes: Any) -> bool:
    """Returns whether an element is not in its own window, so that repeating a step may not end."""
    return (0,) * rank not in _offsets(*_placed("min", rank, structure, origin, axes, False))


def _settled(
    b: Builder, combine: str, x: Node, mask: Value | None, offsets: list[Shape], border: bool
) -> Node:
    """Returns `x` after a step has repeated until nothing changes. An erosion floods the zeros."""
    rank, is_erosion = len(x.shape), combine == "min"
    if (0,) * rank not in offsets:
        raise ValidationError(
            "repeating until nothing changes can be recorded only if the structure's centre is "
            "true; pass a count of iterations, or call it on an array"
        )
    if not (neighbours := tuple(each for each in offsets if any(each))) or not x.size:
        return x
    passable = b.broadcast(scalar(True, BOOL), x.shape) if mask is None else b.cast(mask.node, BOOL)
    seeds = b.map("invert", x) if is_erosion else x
    reached = _flooded(b, passable, seeds, neighbours, from_outside=border != is_erosion)
    return b.map("invert", reached) if is_erosion else reached


def _flooded(
    b: Builder, passable: Node, seeds: Node, neighbours: Sequence[Shape], from_outside: bool
) -> Node:
    """Returns a `Flood`, on axes that give its kernel long rows."""
    axes, inside = without_single_axes(seeds.shape, neighbours)
    if from_outside and len(inside) < len(neighbours):
        return b.map("bitwise_or", passable, seeds)
    if not inside:
        return seeds
    lengths, order = [seeds.shape[axis] for axis in axes], list(range(len(axes)))
    if lengths[-1] < _SHORTEST_ROW and len(axes) > 1 and seeds.size >= _TURNED_FROM:
        order = [order.pop(), *order]
    operands = [b.transpose(b.reshape(each, lengths), order) for each in (passable, seeds)]
    offsets = tuple(tuple(each[axis] for axis in order) for each in inside)
    reached = b.node(
        Flood(tuple(sorted(order)), offsets, from_outside), operands, operands[0].shape
    )
    return b.reshape(b.transpose(reached, inverse(tuple(order))), seeds.shape)
