"""Draws pools, convolutions, matrix products, reductions and resizes."""

import math

import numpy as np

import sketch as sk
from tests import reference
from tests.fuzz.graphs import Step, call_text, computing_limits, magnitude, sum_tolerance


def _spatial_lengths(x):
    return [x.array.shape[axis] for axis in reference.spatial_axes(x.tensor.layout)]


def _per_axis(graph, rank, *options):
    return (
        graph.pick(*options) if graph.chance(0.6) else tuple(graph.random.choices(options, k=rank))
    )


def _pad(graph, rank, size):
    style = graph.random.random()
    if style < 0.3:
        return graph.pick(0, 0, "valid")
    if style < 0.65:
        return size // 2 if isinstance(size, int) else tuple(each // 2 for each in size)
    if style < 0.8:
        return graph.pick("same", "same_upper", "same_lower")
    return tuple((graph.pick(0, 1, 2, 5), graph.pick(0, 1, 2, 5)) for _ in range(rank))


def _kind(graph, x):
    sums = ("avg", "avg", "avg", "sum", "l2") if x.array.dtype.kind == "f" else ()
    return graph.pick("max", "max", "min", *sums)


def _pool_step(op, x, kind, pooled, tap_by_tap=False):
    """`pooled(array, kind)` is the reference with the op's geometry."""
    text, dtype = f"{op}({{}})", x.array.dtype

    def expect(a):
        return pooled(a, kind)

    def largest_slack(arrays, slacks):
        return np.maximum(pooled(slacks[0], "max"), 0)

    def any_slack(arrays, slacks):
        return np.where(largest_slack(arrays, slacks) > 0, np.inf, 0)

    def tolerance(a):
        limits, sizes = computing_limits(dtype), magnitude(a)
        overflows = pooled(sizes ** (2 if kind == "l2" else 1), "sum") >= limits.max / 2
        underflow = math.sqrt(limits.tiny) if kind == "l2" else 0
        return np.where(overflows, np.inf, sum_tolerance(pooled(sizes, kind), dtype) + underflow)

    if kind in ("max", "min") or tap_by_tap:
        carry = largest_slack if kind in ("max", "min") else any_slack
        return Step(text, [x], op, expect, carry=carry, signs_zero=False)
    return Step(
        text, [x], op, expect, tolerance, lambda _, slacks: expect(slacks[0]), True, dtype=dtype
    )


def pool(graph, x, repeat=False):
    """With `repeat`, it has the geometry of the pool before it."""
    rank, kind = len(_spatial_lengths(x)), _kind(graph, x)
    if graph.last_window.get(rank) and (repeat or graph.chance(0.3)):
        size, attributes = graph.last_window[rank]
    elif graph.chance(0.2):
        size, attributes = graph.pick(2, 3, 3, 5, 7), {"stride": 1, "pad": "same"}
    elif graph.chance(0.1) and math.prod(_spatial_lengths(x)) < 4000:
        size, attributes = "global", {}
    else:
        large = {1: (9, 16, 33, 100), 2: (7, 9, 13, 16), 3: (4, 5)}[rank]
        size = _per_axis(graph, rank, *(large if graph.chance(0.2) else (1, 2, 2, 3, 3, 3, 4, 5)))
        attributes = {
            "stride": _per_axis(graph, rank, 1, 1, 1, 2, 2, 2, 3, 5),
            "pad": _pad(graph, rank, size),
            "dilation": _per_axis(graph, rank, 1, 2, 3) if graph.chance(0.2) else 1,
            "rounding": graph.pick("floor", "floor", "ceil", "ceil_keep"),
            "exclude_padding": graph.chance(0.6),
            "use_inf_as_limit": graph.chance(0.85),
        }
    graph.last_window[rank] = size, attributes
    attributes = {**attributes, "mixed_precision": graph.chance(0.7)}
    return _pool_step(
        getattr(sk, f"Pool{rank}d")(kind, size, **attributes),
        x,
        kind,
        lambda a, kind: reference.pool(a, x.tensor.layout, kind, size, **attributes),
        tap_by_tap=x.array.dtype == np.float16 and not attributes["mixed_precision"],
    )


def adaptive_pool(graph, x):
    rank, kind = len(_spatial_lengths(x)), _kind(graph, x)
    size = _per_axis(graph, rank, 1, 2, 3, 5, 7, 19)
    return _pool_step(
        getattr(sk, f"AdaptivePool{rank}d")(kind, output_size=size),
        x,
        kind,
        lambda a, kind: reference.adaptive_pool(a, x.tensor.layout, kind, output_size=size),
    )


def _contraction_step(text, operands, record, function, unspecified=lambda *_: False):
    """For an op that is linear in each operand, of which only the first may have slack."""
    dtype = operands[0].array.dtype

    def tolerance(*arrays):
        sums = function(*map(magnitude, arrays))
        bound = sum_tolerance(np.full(sums.shape, sums.max(initial=0)), dtype, 1e-4)
        return np.where(unspecified(*arrays), np.inf, bound)

    def carry(arrays, slacks):
        moved = function(slacks[0], magnitude(arrays[1]))
        return moved if np.isfinite(slacks[0]).all() else np.full(moved.shape, np.inf)

    return Step(text, operands, record, function, tolerance, carry, True, dtype=dtype)


def _channels(graph, x, style):
    """Input channels, output channels and groups."""
    layout, shape = x.tensor.layout, x.array.shape
    if "C" not in layout:
        return 1, 1, 1
    if layout == "NC1HWC0":
        return shape[1] * shape[4], graph.pick(1, 2) * shape[4], 1
    channels = shape[layout.index("C")]
    divisors = [n for n in range(1, channels + 1) if channels % n == 0] or [1]
    groups = graph.pick(1, 1, 1, divisors[-1], graph.pick(*divisors))
    if style == "wide":
        return channels, graph.pick(32, 33, 48, 64), 1
    if style == "depthwise":
        return channels, channels, divisors[-1]
    if groups == 1:
        return channels, graph.pick(1, 3, 4, 17, 32, 40, 64), 1
    return channels, groups * graph.pick(*((1, 1, 2) if groups == channels else (1, 3, 16))), groups


def _convolution(graph, x, transposed=False, style=None):
    rank, dtype = len(_spatial_lengths(x)), x.array.dtype
    inputs, outputs, groups = _channels(graph, x, style)
    if style == "wide" or (graph.chance(0.2) and not transposed):
        size, attributes = 3, {"pad": 1 if graph.chance(0.6) else _pad(graph, rank, 3)}
    else:
        size = _per_axis(graph, rank, *(1, 1, 2, 3, 3, 4, 5, 7)[: 5 if rank == 3 else 8])
        attributes = {
            "stride": _per_axis(graph, rank, 1, 1, 2, 2, 3),
            "pad": _pad(graph, rank, size),
            "dilation": _per_axis(graph, rank, 1, 2, 3) if graph.chance(0.2) else 1,
        }
    attributes["groups"] = groups
    taps = (size,) * rank if isinstance(size, int) else size
    shape = (outputs, inputs // groups, *taps)
    if transposed:
        shape = (*graph.pick([inputs], [groups, inputs // groups]), outputs // groups, *taps)
        if graph.chance(0.3):
            attributes["output_padding"] = _per_axis(graph, rank, 0, 1, 3)
        if graph.chance(0.15):
            attributes["output_shape"] = [
                max(1, n * graph.pick(1, 2) + graph.pick(-1, 0, 3)) for n in _spatial_lengths(x)
            ]
    constant = style == "wide" or graph.chance(0.7)
    operands = [x, graph.leaf(shape, dtype, constant=constant, tame=True)]
    if graph.chance(0.6):
        operands.append(graph.leaf([outputs], dtype, constant=graph.chance(0.7), tame=True))
    op = getattr(sk, f"Conv{'Transpose' * transposed}{rank}d")(**attributes)
    convolve = reference.conv_transpose if transposed else reference.conv

    def expect(a, *weights):
        return convolve(a, x.tensor.layout, *weights, **attributes)

    def non_finite_weight_meets_padding(a, weights, *_):
        bad = (~np.isfinite(weights)).astype(np.float64)
        if transposed or not bad.any():
            return False
        in_channel = bad.reshape(outputs, -1).sum(axis=1)
        return expect(np.ones(a.shape), -bad, in_channel) > 0

    text = call_text(op, *["{}"] * len(operands))
    return _contraction_step(text, operands, op, expect, non_finite_weight_meets_padding)


def conv(graph, x):
    return _convolution(graph, x)


def wide_conv(graph, x):
    """Three taps an axis and many channels, as Winograd wants."""
    return _convolution(graph, x, style="wide")


def depthwise_conv(graph, x):
    return _convolution(graph, x, transposed=graph.chance(0.3), style="depthwise")


def conv_transpose(graph, x):
    return _convolution(graph, x, transposed=True)


def _unknown_if_any_slack(function):
    return lambda arrays, slacks: np.full(
        np.shape(function(*arrays)), np.inf if any(each.any() for each in slacks) else 0
    )


def matmul(graph, x, of_rows=False):
    shape, dtype = x.array.shape or (1,), x.array.dtype
    on_left, other = graph.chance(0.75), graph.pick(1, 3, 8, 17, 40, 64)
    if of_rows:
        on_left, other = True, graph.pick(5, 15, 32, 64, 70, 131)
    matrix = (shape[-1], other) if on_left else (other, shape[-min(2, len(shape))])
    batch = [graph.pick(1, n, n) if n != 1 else graph.pick(1, 2) for n in shape[:-2]]
    vector = [matrix[0 if on_left else 1]]
    partner_shape = graph.pick(matrix, matrix, matrix, (*batch, *matrix), vector)
    if of_rows:
        partner_shape = graph.pick(matrix, (*batch, *matrix), (*batch, *matrix))
    if math.prod(partner_shape) > 200_000:
        partner_shape = vector
    operands = [x, graph.leaf(partner_shape, dtype, constant=graph.chance(0.5), tame=True)]
    text = "{0} @ {1}" if on_left else "{1} @ {0}"

    def product(a, b):
        return a @ b if on_left else b @ a

    if dtype.kind != "f":
        return Step(text, operands, product, product, carry=_unknown_if_any_slack(product))
    return _contraction_step(
        text, operands, product, lambda a, b: np.asarray(product(a.astype(np.float64), b))
    )


def _axes(graph, x):
    axes = [axis for axis in range(x.array.ndim) if graph.chance(0.4)]
    return graph.pick(tuple(axes), tuple(axes), -1, None) if x.array.ndim else None


def reduction(graph, x):
    name = graph.pick("sum", "mean", "max", "min")
    attributes = {"axis": _axes(graph, x), "keepdims": graph.chance(0.6)}
    text, dtype = call_text(name, "{}", **attributes), x.array.dtype

    def reduce(a):
        return getattr(np, name)(a, **attributes)

    def total(a):
        return np.sum(np.asarray(a, np.float64), **attributes)

    if name in ("max", "min") or (name == "sum" and dtype.kind != "f"):
        return Step(
            text,
            [x],
            reduce,
            reduce,
            carry=lambda _, slacks: np.max(slacks[0], initial=0, **attributes),
            signs_zero=False,
        )

    def expect(a):
        return total(a) / (total(np.ones(a.shape)) if name == "mean" else 1)

    def tolerance(a):
        overflows = np.isinf(sum_tolerance(total(magnitude(a)), dtype))
        return np.where(overflows, np.inf, sum_tolerance(magnitude(expect(magnitude(a))), dtype))

    dtype = dtype if dtype.kind == "f" else np.dtype(np.float64)
    return Step(text, [x], reduce, expect, tolerance, lambda _, s: expect(s[0]), True, dtype=dtype)


def softmax(graph, x, of_rows=False):
    name, dtype = graph.pick("softmax", "log_softmax"), x.array.dtype
    axis = graph.random.randrange(-x.array.ndim, x.array.ndim) if x.array.ndim else None
    axis = -1 if of_rows and x.array.ndim else axis

    def expect(a):
        return getattr(reference, name)(a, axis)

    def tolerance(a):
        # Subtracting the maximum rounds, and exp turns that into a relative error.
        logarithms = magnitude(reference.log_softmax(a, axis))
        error = sum_tolerance(2 + logarithms / 10, dtype)
        floor = computing_limits(dtype).tiny
        return error * magnitude(expect(a)) + floor if name == "softmax" else error

    def carry(arrays, slacks):
        shift = 2 * slacks[0].max(axis, keepdims=True, initial=0) + np.zeros(slacks[0].shape)
        return np.expm1(shift) * magnitude(expect(arrays[0])) if name == "softmax" else shift

    def record(a):
        return getattr(sk, name)(a, axis=axis)

    return Step(
        call_text(name, "{}", axis), [x], record, expect, tolerance, carry, True, dtype=dtype
    )


def resize(graph, x):
    dtype = x.array.dtype
    blends = dtype.kind == "f" or (dtype.kind != "b" and dtype.itemsize < 8)
    mode = graph.pick("linear", "linear", "cubic", "area", "nearest") if blends else "nearest"
    lengths = _spatial_lengths(x)
    attributes = {
        "size": [graph.pick(2 * n, 2 * n, n, n // 2 + 1, n // 5 + 1, 1, 7, 18) for n in lengths],
        "mode": mode,
        "coordinates": graph.pick("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                  "align_corners", "asymmetric", "tf_half_pixel_for_nn"),
        "rounding": graph.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "antialias": mode != "nearest" and graph.chance(0.4),
        "coefficient": graph.pick(None, None, -1) if mode == "cubic" else None,
        "exclude_outside": graph.pick(None, None, False, True),
    }  # fmt: skip

    def resized(a, weigh=float):
        return reference.resize(a, x.tensor.layout, **attributes, weigh=weigh)

    def expect(a):
        if mode == "nearest" or dtype.kind == "f":
            return resized(a)
        return np.rint(resized(a)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)

    def tolerance(a):
        if dtype.kind == "f":
            return sum_tolerance(resized(magnitude(a), abs), dtype)
        # Only a sum that is all but a tie may be rounded the other way.
        sums = np.float64 if dtype.itemsize == 4 else np.float32
        error = sum_tolerance(resized(magnitude(a), abs), sums)
        return np.where(abs(resized(a) % 1 - 0.5) <= error, 1.0, 0)

    def carry(_, slacks):
        slack = resized(slacks[0], abs)
        return slack if mode == "nearest" or dtype.kind == "f" else np.ceil(slack)

    text = call_text("resize", "{}", **attributes)
    step = Step(text, [x], lambda a: sk.resize(a, **attributes), expect, carry=carry)
    if mode != "nearest":
        step.tolerance, step.dtype = tolerance, dtype
    return step
