"""Grey and binary morphology."""

from typing import Any

import numpy as np

from sketch.errors import UnsupportedCall, ValidationError, refusals_led_by
from sketch.ir.graph import Array, DType, Node
from sketch.ops.attributes import integer, plain, real, spread
from sketch.ops.builder import BOOL, Builder, Value, scalar
from sketch.ops.filters import arguments as read
from sketch.ops.filters.arguments import WindowPlacement, by, result_type
from sketch.ops.filters.order import extreme

MOST_ITERATIONS = 10_000
_MOST_STRUCTURE_AXES = 15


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
    if iterations < 1:
        raise ValidationError(
            f"iterations={iterations} repeats until nothing changes, which cannot be recorded; "
            "pass a count, or call it on an array"
        )
    integer("iterations", int(iterations), 1, MOST_ITERATIONS)
    if mask is not None and mask.shape != x.shape:
        raise ValidationError(f"the mask has shape {mask.shape}; give it the input's, {x.shape}")
    axes, border = read.read_axes(axes, x), bool(read.number("border_value", border_value))
    taps = generate_binary_structure(len(axes), 1)
    taps = taps if structure is None else read.read_array("structure", structure) != 0
    whole = read.full_shape("structure", taps.shape, axes, x.ndim)
    b.describe(
        f"{np.count_nonzero(taps)} of {by(whole)}" + f", {iterations} times" * (iterations > 1)
    )
    result = b.cast(x.node, BOOL)
    for combine in steps:
        footprint, origins = taps, spread("origin", origin, len(axes))
        if combine == "max":
            footprint, origins = np.flip(taps), tuple(read.mirrored_origins(origins, taps.shape))
        placed = read.array_origins(origins, axes, x.ndim)
        at = WindowPlacement.of(whole, placed, ["constant"] * x.ndim, int(border))
        for _ in range(iterations):
            changed = b.broadcast(scalar(combine == "min", BOOL), x.shape)
            if taps.any():
                changed = at.stencil(b, combine, result, np.reshape(footprint, whole))
            if mask is not None:
                changed = b.map("where", b.cast(mask.node, BOOL), changed, result)
            result = changed
    return b.cast(result, BOOL if output is None else result_type(x, output))
