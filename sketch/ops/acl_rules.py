"""What Arm Compute Library 24.11's dynamic fusion asks of one op, whatever surrounds it.

A rule yields its objections, each as "what is not accepted; a way out". An Application's
attributes are only those that were given, so the rules repeat the ops' defaults.
"""

from collections.abc import Callable, Iterator

from sketch.ir.graph import Shape
from sketch.ops.application import Application
from sketch.ops.attributes import per_axis, several_axes
from sketch.ops.windows import by, read_padding

_MOST_AXES = 6
# Their validation fails whatever the arguments, since the library has no kernel for them.
_WITHOUT_KERNEL = ("reshape", "softmax")

_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_LINEAR_COORDINATES = (*_CENTRED, "asymmetric", "align_corners")
_NEAREST_ROUNDINGS = {
    **dict.fromkeys((*_CENTRED, "align_corners"), ("round_prefer_ceil", "round_prefer_floor")),
    **dict.fromkeys(("asymmetric", "tf_half_pixel_for_nn"), ("floor",)),
}


def objections(applied: Application) -> Iterator[str]:
    if applied.name == "with_layout":
        return
    for value in (*filter(None, applied.operands), applied.result):
        if 0 in value.shape:
            yield f"the empty shape {value.shape}; give every axis an element"
        if len(trimmed(value.shape)) > _MOST_AXES:
            yield f"shape {value.shape}, which has more than {_MOST_AXES} axes; merge some"
    if applied.name in _RULES:
        yield from _RULES[applied.name](applied)
    if applied.name in _WITHOUT_KERNEL:
        yield "this op, for which the library has no kernel; do it outside the sketch"


def trimmed(shape: Shape) -> Shape:
    """Without its leading ones, which Arm's shapes do not count."""
    return shape[next((axis for axis, n in enumerate(shape) if n != 1), len(shape)) :]


def _pool(applied: Application) -> Iterator[str]:
    size, padding = applied.attributes["size"], read_padding(applied.attributes.get("pad", 0), 2)
    # A global pool has no pads, and SAME's are always narrower than the window.
    if isinstance(size, str) or isinstance(padding, str):
        return
    sizes = per_axis("size", size, 2)
    if any(max(pads) >= taps for pads, taps in zip(padding, sizes, strict=True)):
        yield f"pad {padding}, which can hold a whole {by(sizes)} window; use a smaller pad"


def _convolution(applied: Application) -> Iterator[str]:
    _, weights, *_ = filter(None, applied.operands)
    _, group_channels, *taps = weights.shape
    dilation = per_axis("dilation", applied.attributes.get("dilation", 1), 2)
    # Arm's dense convolution takes a dilation and ignores it.
    if group_channels > 1 and any(d > 1 and n > 1 for d, n in zip(dilation, taps, strict=True)):
        yield f"dilation {by(dilation)} unless depthwise; put zeros between the weights' taps"


def _one_type(applied: Application) -> Iterator[str]:
    for operand in filter(None, applied.operands):
        if not operand.untyped and operand.dtype != applied.result.dtype:
            yield (
                f"{operand.dtype} mixed with {applied.result.dtype}; "
                "cast the operands to one type with .astype"
            )


def _binary(applied: Application) -> Iterator[str]:
    yield from _one_type(applied)
    # A Python number has no shape of its own: it is ported in that of the other operand.
    shapes = [each.shape for each in filter(None, applied.operands) if each.number is None]
    if len(shapes) < 2:
        return
    rank = max(applied.result.ndim, 3)
    left, right, full = ((1,) * (rank - len(s)) + s for s in (*shapes, applied.result.shape))
    small = right if left == full else left
    if full not in (left, right):
        limit = "both operands"
    elif small[:-3] != full[:-3]:
        limit = "an axis before the last three"
    elif (small[-3] == full[-3]) != (small[-2] == full[-2]):
        limit = "only one of axes -3 and -2"
    else:
        return
    yield (
        f"shapes {shapes[0]} and {shapes[1]}, which broadcast {limit}; "
        f"pass operands of shape {applied.result.shape}"
    )


def _clip(applied: Application) -> Iterator[str]:
    yield from _one_type(applied)
    _, *bounds = applied.operands
    numbers = []
    for bound in filter(None, bounds):
        if bound.known is None or bound.known.size != 1:
            yield f"the tensor {bound.info} as a bound; pass a number"
        else:
            numbers.append(bound.known.item())
    if len(numbers) == 2 and numbers[1] < numbers[0]:
        yield f"max {numbers[1]} below min {numbers[0]}; swap them"


def _cast(applied: Application) -> Iterator[str]:
    (x,) = filter(None, applied.operands)
    if x.dtype == applied.result.dtype:
        yield f"a cast of {x.dtype} to itself; drop it"


def _matmul(applied: Application) -> Iterator[str]:
    yield from _one_type(applied)
    left, right = (each.shape for each in filter(None, applied.operands))
    if trimmed(left[:-2]) != trimmed(right[:-2]):
        yield f"shapes {left} and {right}, whose batches differ; give both the same leading axes"


def _resize(applied: Application) -> Iterator[str]:
    (x,), result = filter(None, applied.operands), applied.result
    if x.layout != "NHWC":
        yield f"layout {x.layout}; use NHWC"
    elif (x.shape[0], x.shape[3]) != (result.shape[0], result.shape[3]):
        yield f"{x.shape} to {result.shape}; resize only H and W"
    defaults = {"mode": "linear", "coordinates": "half_pixel", "rounding": "round_prefer_floor"}
    mode, coordinates, rounding = (applied.attributes.get(*it).lower() for it in defaults.items())
    allowed = _NEAREST_ROUNDINGS if mode == "nearest" else _LINEAR_COORDINATES
    if mode not in ("linear", "nearest"):
        yield f"mode {mode}; use linear or nearest"
    elif applied.attributes.get("antialias"):
        yield "antialias; leave it out"
    elif coordinates not in allowed:
        yield f"coordinates {coordinates} in mode {mode}; use {' or '.join(allowed)}"
    elif mode == "nearest" and rounding not in (roundings := _NEAREST_ROUNDINGS[coordinates]):
        yield f"rounding {rounding} with coordinates {coordinates}; use {roundings[0]}"


def _softmax(applied: Application) -> Iterator[str]:
    shape, axis = applied.result.shape, applied.attributes.get("axis", -1)
    if len(trimmed(shape)) > 4:
        yield f"shape {shape}, which has more than 4 axes; do it outside the sketch"
    if shape and tuple(several_axes(axis, len(shape))) != (len(shape) - 1,):
        yield f"axis {axis}, which is not the last alone; do it outside the sketch"


_RULES: dict[str, Callable[[Application], Iterator[str]]] = {
    "Pool2d": _pool,
    "Conv2d": _convolution,
    "Cast": _cast,
    "add": _binary,
    "subtract": _binary,
    "multiply": _binary,
    "clip": _clip,
    "matmul": _matmul,
    "resize": _resize,
    "softmax": _softmax,
}
