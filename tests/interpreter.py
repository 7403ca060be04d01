"""States in NumPy what each primitive and each scalar function means, and so evaluates a graph.

It reads the fields of nodes and calls nothing of the product's. Floats are summed in float64 and
rounded once, except where a primitive promises an order. So its results lie within the numerical
promises, as a kernel's do, but the two need not share their last bits.
"""

import builtins
import functools
import itertools
import math

import numpy as np
from scipy import sparse, special

from sketch.ir import graph
from tests import reference

COMBINE = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}


def evaluate(whole, arrays):
    """Returns a graph's outputs in order. A check that fails raises its built-in class."""
    return evaluate_nodes([*whole.checks, *whole.outputs.values()], arrays)[len(whole.checks) :]


def evaluate_nodes(roots, arrays):
    """Returns the value of each root, where `arrays[i]` is that of input number i."""
    values = {}

    def missing(node):
        return [each for each in node.operands if each not in values]

    # Chains can be too long for recursion.
    stack = list(reversed(roots))
    while stack:
        if operands := missing(stack[-1]):
            stack += reversed(operands)
        elif (node := stack.pop()) not in values:
            is_input = isinstance(node.primitive, graph.Input)
            given = [arrays[node.primitive.index]] if is_input else map(values.get, node.operands)
            values[node] = compute(node.primitive, list(given), node.shape, node.dtype)
    return [values[root] for root in roots]


@np.errstate(all="ignore")
def compute(primitive, operands, shape, dtype):
    """Returns the result of one primitive, which has that shape and type."""
    meaning = PRIMITIVES[type(primitive)]
    if isinstance(primitive, graph.Loop):
        return meaning(primitive, shape, dtype, *operands)
    if 0 in shape:
        return np.empty(shape, dtype)
    result = np.asarray(meaning(primitive, shape, dtype, *operands))
    assert result.shape == shape, f"{primitive} gives {result.shape}, not {shape}"
    return result.astype(dtype, copy=False)


# Scalar functions


def _rounded_once(function):
    """NumPy's last bits depend on the strides of its operands, so these get dense ones."""
    return lambda *xs: function(*(np.array(x, float, order="C") for x in np.broadcast_arrays(*xs)))


def _power(x, exponent):
    if x.dtype.kind == "f":
        return _rounded_once(np.power)(x, exponent)
    # A negative exponent gives the truncated reciprocal.
    is_negative = exponent < 0
    result = np.power(x, np.where(is_negative, exponent & 1, exponent))
    return np.where(is_negative & (x != 1) & (x != -1), 0, result)


def _flipped(bits):
    """With the magnitude of a negative float flipped, its bits order as a signed integer."""
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


AS_IN_NUMPY = """
    add subtract multiply divide floor_divide remainder fmod negative abs sign copysign sqrt
    floor ceil rint trunc minimum maximum where isnan
    equal not_equal less less_equal greater greater_equal
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift
"""
TRANSCENDENTAL = """
    cbrt hypot exp expm1 exp2 log log1p log2 log10 sin cos tan arcsin arccos arctan arctan2
    sinh cosh tanh arcsinh arccosh arctanh
"""
FUNCTIONS = {
    **{name: getattr(np, name) for name in AS_IN_NUMPY.split()},
    **{name: _rounded_once(getattr(np, name)) for name in TRANSCENDENTAL.split()},
    "erf": _rounded_once(special.erf),
    "sigmoid": _rounded_once(lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))),
    "power": _power,
    "short_power": _power,
    "truncate_divide": lambda a, b: (a - np.fmod(a, b)) // b,
    "multiply_add": _rounded_once(lambda a, b, c: a * b + c),
    "copy": lambda x: x,
    "lower": lambda x, limit: np.where(limit < x, limit, x),
    "higher": lambda x, limit: np.where(limit > x, limit, x),
    "order_key": lambda x: _flipped(x.view(f"i{x.itemsize}")),
    "from_order_key": lambda key: _flipped(key).view(f"f{key.itemsize}"),
    # Of the 1023 NaNs at either end, those that would lose wrap round to the other.
    "float16_max_key": lambda bits: np.maximum(_flipped(bits), _flipped(bits) - 1023),
    "float16_min_key": lambda bits: np.minimum(_flipped(bits), _flipped(bits) + 1023),
    "float16_from_key": _flipped,
}
# These also take the type of their result.
CASTS = {"cast": reference.cast, "wrapping_cast": reference.astype, "reinterpret": np.ndarray.view}
# These give where they hold, and their result if that is everywhere.
CHECKS = {
    "check": lambda holds, number: (holds, holds),
    "within": lambda index, length: ((-length <= index) & (index < length), index % length),
}


# Primitives. Each takes itself, the shape and the type of its result, and its operands.


def _map(p, shape, dtype, *operands):
    if p.function in CASTS:
        return CASTS[p.function](*operands, dtype)
    if p.function in CHECKS:
        holds, result = CHECKS[p.function](*operands)
        if not holds.all():
            raise getattr(builtins, p.failure.split()[0])(p.failure)
        return np.broadcast_to(result, shape)
    return FUNCTIONS[p.function](*operands)


def _gather(p, shape, dtype, table, *indices):
    places = list(np.indices(table.shape, sparse=True))
    for axis, index in zip(p.axes, indices, strict=True):
        assert index.min() >= 0, "a Gather trusts its indices"
        places[axis] = index
    return table[tuple(places)]


def _reduce(p, shape, dtype, x):
    return _combined(p.combine, x, p.axes)


def _find(p, shape, dtype, x, places):
    is_extreme = (x == _combined(p.combine, x, p.axes)) | (x != x)
    return np.where(is_extreme, places, np.iinfo(dtype).max).min(p.axes, keepdims=True)


def _scan(p, shape, dtype, x):
    x = x if p.in_order else _widened(x)
    return COMBINE[p.combine].accumulate(x, p.axes[0], x.dtype)


def _sort(p, shape, dtype, x):
    if p.rank is None:
        return _sorted(x, p.axes[0])
    return _sorted(np.moveaxis(x, p.axes, range(len(p.axes))).reshape(-1, *shape), 0)[p.rank]


def _select(p, shape, dtype, keys, *others):
    if not p.bins:
        ordered = np.sort(keys, p.axes[0])
    else:
        kept = (others[0] >= 0) & (others[0] < p.bins)
        ordered = keys[kept][np.lexsort([keys[kept], others[0][kept]])] if kept.any() else keys * 0
    ranks = np.clip(others[-1].astype(int), 0, ordered.shape[p.axes[0]] - 1)
    return np.take_along_axis(ordered, ranks, p.axes[0])


def _scatter(p, shape, dtype, values, places):
    kept, values = (places >= 0) & (places < shape[-1]), _widened(values)
    table = np.full(shape[-1], _identity(p.combine, values.dtype))
    COMBINE[p.combine].at(table, places[kept], values[kept])
    return table.reshape(shape)


def _compress(p, shape, dtype, values, mask):
    return np.append(values[mask], np.zeros(shape, dtype))[: shape[-1]].reshape(shape)


def _label(p, shape, dtype, x):
    own, other = _pairs(shape, p.neighbours)
    touch = (other >= 0) & x.flat[own] & x.flat[other]
    links = _links(own[touch], other[touch], x.size)
    sets = sparse.csgraph.connected_components(links, directed=False)[1].reshape(shape)
    _, firsts, members = np.unique(sets[x], return_index=True, return_inverse=True)
    labels = np.zeros(shape, dtype)
    labels[x] = firsts.argsort().argsort()[members] + 1
    return labels


def _flood(p, shape, dtype, passable, seeds):
    own, other = _pairs(shape, p.neighbours)
    enters = passable.flat[own] & ((other >= 0) | p.from_outside)
    # One more element stands for the outside, and leads to every seed too.
    outside = seeds.size
    sources = np.r_[other[enters] % (outside + 1), np.full(seeds.sum(), outside)]
    links = _links(sources, np.r_[own[enters], np.flatnonzero(seeds)], outside + 1)
    reached = sparse.csgraph.breadth_first_order(links, outside, return_predecessors=False)
    return np.isin(np.arange(outside), reached).reshape(shape)


def _distance(p, shape, dtype, x):
    squares, places = np.where(x, np.inf, 0), np.arange(x.size).reshape(shape)
    for axis, (length, spacing) in enumerate(zip(shape, p.spacings, strict=True)):
        least, nearest = np.full(shape, np.inf), np.full(shape, -1)
        for at in range(length):
            steps = _along(axis, (np.arange(length) - at) * spacing, x.ndim)
            through = squares.take([at], axis) + steps * steps
            nearest = np.where(through < least, places.take([at], axis), nearest)
            least = np.minimum(least, through)
        squares, places = least, nearest
    return places if p.finds else squares


def _window(p, shape, dtype, x):
    if p.combine == "sum" and dtype == np.float16:
        total = sum(tap for _, tap in _taps(x, p.axes, shape, 0))
    else:
        total = _widened(x)
        for each in p.axes:
            taps = _taps(total, [each], shape, _identity(p.combine, dtype))
            total = functools.reduce(COMBINE[p.combine], (tap for _, tap in taps))
    if p.divisor is None:
        return total
    count = 1
    for each in p.axes:
        length = x.shape[each.axis]
        places = _places(each, length, shape[each.axis])
        counted = (places >= 0) & (places < length)
        if p.divisor == "padded" and isinstance(each, graph.Sliding):
            counted = places < length + each.pad_end
        count = count * _along(each.axis, counted.sum(1), x.ndim)
    return total.astype(dtype) / np.maximum(count, 1).astype(dtype)


def _contraction(p, shape, dtype, x, weights):
    spatial = [each.axis for each in p.axes]
    batch = [axis for axis in range(x.ndim) if axis not in (p.channel_axis, *spatial)]
    order = [*batch, p.channel_axis, *spatial]
    leading, (groups, _, inputs) = [shape[a] for a in batch], weights.shape[: -len(spatial)][-3:]
    positions = math.prod(shape[axis] for axis in spatial)
    # float64 holds every sum of bytes exactly.
    x, weights, total = x.astype(float), weights.astype(float), 0
    if p.transposed:
        real = dict(_taps(np.ones(x.shape, bool), p.axes, shape, False, transposed=True))
    for at, tap in _taps(x, p.axes, shape, p.fill, p.transposed):
        columns = tap.transpose(order).reshape(*leading, groups, inputs, positions)
        products = weights[..., *at] @ columns
        if p.transposed and inputs:
            # A weight that is not finite spoils only the outputs that it reaches.
            reached = real[at].transpose(order).reshape(columns.shape)[..., :1, :]
            products = np.where(reached, products, 0)
        total = total + products
    total = total.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    return total if dtype.kind == "f" else total.astype(np.int64)


def _resample(p, shape, dtype, x):
    x = _widened(x)
    for each in p.axes:
        rows = (_resampled(x, each, output) for output in range(shape[each.axis]))
        x = np.stack(list(rows), each.axis)
    return x


def _resampled(x, sampling, output):
    """Returns the weighted sum that is one output along the sampling's axis."""
    unit, width, last = sampling.unit, sampling.width, x.shape[sampling.axis] - 1
    position, reach = sampling.first + output * sampling.step, 2 * width + unit
    weights = {}
    for tap in range((position - reach) // unit, (position + reach) // unit + 1):
        if sampling.repeats_ends or 0 <= tap <= last:
            inside = min(max(tap, 0), last)
            weights[inside] = weights.get(inside, 0) + _weight(sampling, abs(tap * unit - position))
    weights = {tap: weight for tap, weight in weights.items() if weight}
    weights = weights or {0 if position < 0 else last: 1}
    shares = np.array(list(weights.values())) / sum(weights.values())
    return np.moveaxis(x.take(list(weights), sampling.axis), sampling.axis, -1) @ shares


def _weight(sampling, distance):
    if sampling.filter == "area":
        overlap = sampling.width + sampling.unit - 2 * distance
        return max(0, min(overlap, 2 * sampling.width, 2 * sampling.unit)) / sampling.unit
    t, a = distance / sampling.width, sampling.coefficient
    to_one, to_two = ((n * sampling.width - distance) / sampling.width for n in (1, 2))
    if sampling.filter == "linear":
        return max(to_one, 0)
    return to_one * (1 + t - (a + 2) * t * t) if t < 1 else -a * to_one * max(to_two, 0) ** 2


def _spline_weight(p, distance):
    """Returns the weight of a tap at some distance from the position."""
    d = np.abs(distance)
    if p.is_keys:
        return np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    n, half = p.order, (p.order + 1) / 2
    terms = (
        math.comb(n + 1, k) * (-1) ** k * np.maximum(half - d - k, 0) ** n for k in range(n + 1)
    )
    return sum(terms) / math.factorial(n) if n else np.ones_like(d)


def _folded(at, n, mode):
    """Returns positions on an axis of length n. Those that give the fill are NaN."""
    if mode in ("nearest", "grid-constant"):
        return at
    if mode == "constant" or n == 1:
        outside = np.nan if mode == "constant" else at * 0
    elif mode == "mirror":
        rest = np.fmod(at, 2 * n - 2)
        ahead = np.where(rest <= 1 - n, rest + (2 * n - 2), -rest)
        outside = np.where(at < 0, ahead, np.where(rest >= n, 2 * n - 2 - rest, rest))
    elif mode == "reflect":
        rest = np.fmod(at, 2 * n)
        ahead = np.where(rest < -n, rest + 2 * n, -rest - 1)
        outside = np.where(at < 0, ahead, np.where(rest >= n, 2 * n - rest - 1, rest))
    else:
        period, edge = (n - 1, 0) if mode == "wrap" else (n, -1)
        turns = np.where(at < 0, np.trunc((edge - at) / period) + 1, -np.trunc(at / period))
        outside = at + period * turns
    return np.where((at < 0) | (at > n - 1), outside, at)


def _extended(index, n, mode):
    """Returns the elements that taps read."""
    if mode in ("nearest", "grid-constant"):
        return index
    line, back = (
        np.arange(n),
        {"reflect": slice(None), "grid-wrap": slice(0)}.get(mode, slice(1, -1)),
    )
    period = np.r_[line, line[::-1][back]]
    return period[index % len(period)]


def _interpolate(p, shape, dtype, image, fill, *where):
    grid = list(np.indices(shape))
    own = [grid[each.axis] + float(each.first) for each in p.axes]
    if p.positions == "affine":
        where = [sum(map(np.multiply, own, row), row[-1]) for row in where[0]]
    elif p.positions == "scaled":
        where = [
            np.minimum((o + a) * b + c, d) for o, (a, b, c, d) in zip(own, where[0], strict=True)
        ]
    taps, is_fill = [], np.zeros(shape, bool)
    for each, at in zip(p.axes, where, strict=True):
        held = image.shape[each.axis]
        n = each.start + held + each.after
        at = _folded(np.broadcast_to(at, shape).astype(float), n, p.mode)
        is_fill |= np.isnan(at) & (p.mode not in ("nearest", "grid-constant"))
        centre = np.floor(at if p.order % 2 else at + 0.5)
        first = np.clip(np.nan_to_num(centre, nan=-(2**40)), -(2**40), 2**40).astype(int)
        steps = np.arange(p.order + 1) - p.order // 2
        weights = [_spline_weight(p, at - centre - step) for step in steps]
        if p.order == 1:
            weights[1] = 1 - weights[0]
        indices = [_extended(first + step, n, p.mode) - each.start for step in steps]
        taps.append([(each.axis, *pair) for pair in zip(indices, weights, strict=True)])
    total = 0.0
    for corner in itertools.product(*taps):
        is_real = True
        for axis, index, _ in corner:
            grid[axis] = np.clip(index, 0, image.shape[axis] - 1)
            is_real &= (grid[axis] == index) | (p.mode != "grid-constant")
        term = np.where(is_real, image[tuple(grid)], fill)
        for *_, weight in corner if p.order else ():
            term = term * weight
        total = total + term if p.order else term
    if p.rounding != "none":
        total = np.trunc(total + np.copysign(0.5 * (p.rounding == "nearest"), total))
    return np.where(is_fill, fill, total).astype(dtype)


def _stencil(p, shape, dtype, x, passed=None):
    corners = np.argwhere(np.frombuffer(p.mask, bool).reshape(p.size))
    taps = [x[_box(corner, shape)] for corner in corners]
    if p.combine == "rank":
        return _sorted(np.stack(taps), 0)[p.rank]
    weights = np.frombuffer(p.weights, dtype if p.summation == "any" else float)
    if p.combine != "sum":
        raised = map(np.add, taps, weights) if weights.size else taps
        return functools.reduce(COMBINE[p.combine], raised)
    if passed is not None:
        weights = passed.ravel()
    elif not weights.size:
        weights = np.ones(len(taps), dtype)
    skips_zeros = passed is not None and not p.keeps_zeros
    terms = _in_order(p.order, [_widened(tap) for tap in taps], weights)
    total = sum(value * weight for value, weight in terms if weight or not skips_zeros)
    if p.summation == "level" and (gain := _whole_gain(weights, dtype)) is not None:
        is_flat = functools.reduce(np.logical_and, (tap == taps[0] for tap in taps))
        total = np.where(is_flat & np.isfinite(taps[0]), taps[0] * gain, total)
    return np.broadcast_to(total, shape)


def _in_order(order, taps, weights):
    """Returns each value that a Stencil's sum weighs, with its weight."""
    terms, half = list(zip(taps, weights, strict=True)), len(taps) // 2
    if order == "forward":
        return terms
    if order == "last_first":
        return [terms[-1], *terms[:-1]]
    join = {"symmetric": np.add, "antisymmetric": np.subtract}[order]
    centre = terms[half : len(taps) - half]
    return [*centre, *((join(taps[i], taps[-1 - i]), weights[i]) for i in range(half))]


def _whole_gain(weights, dtype):
    """Returns 1 or 0 if the weights add up to that but for rounding, and otherwise None."""
    total = math.fsum(weights)
    if abs(total - 1) <= 2 * np.finfo(dtype).eps:
        return 1
    return 0 if abs(total) <= np.finfo(float).eps * abs(weights).sum() else None


def _pad(p, shape, dtype, x):
    widths = [(p.begin, p.end) if axis == p.axis else (0, 0) for axis in range(x.ndim)]
    options = {"constant_values": np.frombuffer(p.fill, dtype)} if p.fill else {}
    return np.pad(x, widths, p.mode, **options)


def _slice(p, shape, dtype, x):
    axes = zip(p.starts, p.steps, shape, strict=True)
    return x[np.ix_(*(start + step * np.arange(length) for start, step, length in axes))]


def _unfold(p, shape, dtype, x):
    return np.lib.stride_tricks.sliding_window_view(x, shape[-1], p.axis)


def _read_part(p, shape, dtype, x, *starts):
    return x[_part(p, x.shape, shape, starts)]


def _write_part(p, shape, dtype, x, part, *starts):
    x = x.copy()
    x[_part(p, shape, part.shape, starts)] = part
    return x


def _loop(p, shape, dtype, *operands):
    """Returns all the outputs of the last turn, for a LoopResult to pick from."""
    outputs = None
    for turn in range(p.turns):
        inputs = list(operands)
        for at, source in enumerate(p.sources):
            if source == "rows":
                inputs[at] = operands[at][turn]
            elif source != "same" and turn > 0:
                inputs[at] = outputs[source]
        outputs = evaluate(p.body, inputs)
    return outputs


PRIMITIVES = {
    graph.Input: lambda p, shape, dtype, given: given,
    graph.PassedNumber: lambda p, shape, dtype, given: np.reshape(given, shape),
    graph.Constant: lambda p, shape, dtype: p.value,
    graph.Count: lambda p, shape, dtype: p.start + np.arange(*shape),
    graph.Map: _map,
    graph.Gather: _gather,
    graph.Reduce: _reduce,
    graph.Find: _find,
    graph.Scan: _scan,
    graph.Sort: _sort,
    graph.Select: _select,
    graph.Scatter: _scatter,
    graph.Compress: _compress,
    graph.Label: _label,
    graph.Flood: _flood,
    graph.Distance: _distance,
    graph.Window: _window,
    graph.Contraction: _contraction,
    graph.Resample: _resample,
    graph.Interpolate: _interpolate,
    graph.Stencil: _stencil,
    graph.Pad: _pad,
    graph.Reshape: lambda p, shape, dtype, x: x.reshape(shape),
    graph.Broadcast: lambda p, shape, dtype, x: np.broadcast_to(x, shape),
    graph.Transpose: lambda p, shape, dtype, x: x.transpose(p.permutation),
    graph.Slice: _slice,
    graph.Take: lambda p, shape, dtype, x: x.take(p.indices, p.axis),
    graph.Unfold: _unfold,
    graph.Concatenate: lambda p, shape, dtype, *pieces: np.concatenate(pieces, p.axis),
    graph.ReadPart: _read_part,
    graph.WritePart: _write_part,
    graph.Loop: _loop,
    graph.LoopResult: lambda p, shape, dtype, outputs: outputs[p.index],
}


# What several primitives share


def _widened(x):
    return x.astype(float) if x.dtype.kind == "f" else x


def _identity(combine, dtype):
    if combine in ("sum", "product"):
        return dtype.type(combine == "product")
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return dtype.type(low if combine == "max" else high)


def _combined(combine, x, axes):
    # Floats are multiplied one after another, in their own type.
    x = np.asarray(_widened(x) if combine == "sum" else x, order="C")
    start = _identity(combine, x.dtype)
    return COMBINE[combine].reduce(x, axes, x.dtype, keepdims=True, initial=start)


def _sorted(x, axis):
    """Sorts along an axis. One NaN makes the whole list NaN."""
    x = np.sort(x, axis)
    last = x.take([-1], axis)
    return np.where(last != last, last, x)


def _pairs(shape, offsets):
    """Returns the place of each element and of each of its neighbours, which is -1 outside."""
    own = np.indices(shape).reshape(len(shape), 1, -1)
    other = own + np.array(offsets, int).reshape(-1, len(shape)).T[..., None]
    is_inside = ((other >= 0) & (other < np.reshape(shape, (-1, 1, 1)))).all(0)
    places = np.where(is_inside, np.ravel_multi_index(tuple(other), shape, "clip"), -1)
    return np.tile(np.arange(math.prod(shape)), len(offsets)), places.ravel()


def _links(sources, targets, count):
    return sparse.csr_matrix((np.ones(len(sources)), (sources, targets)), (count, count))


def _places(window, inputs, outputs, transposed=False):
    """Returns the input that each output meets at each tap. One outside the axis is padding."""
    output = np.arange(outputs)[:, None]
    if isinstance(window, graph.Adaptive):
        first, stop = output * inputs // outputs, -(-(output + 1) * inputs // outputs)
        places = first + np.arange((stop - first).max())
        return np.where(places < stop, places, -1)
    offsets = np.arange(window.size) * window.dilation - window.pad_begin
    if transposed:
        places, rest = np.divmod(output - offsets, window.stride)
        return np.where(rest == 0, places, -1)
    return output * window.stride + offsets


def _taps(x, windows, shape, fill, transposed=False):
    """Yields each tap's index in row-major order, with what it reads at every output."""
    if not windows:
        yield (), x
        return
    axis, length = windows[0].axis, x.shape[windows[0].axis]
    padding = np.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), fill, x.dtype)
    padded = np.concatenate([x, padding], axis)
    for at, places in enumerate(_places(windows[0], length, shape[axis], transposed).T):
        read = padded.take(np.where((places >= 0) & (places < length), places, length), axis)
        for later, tap in _taps(read, windows[1:], shape, fill, transposed):
            yield (at, *later), tap


def _along(axis, values, rank):
    return values.reshape(-1, *[1] * (rank - axis - 1))


def _box(corner, shape):
    return tuple(slice(start, start + n) for start, n in zip(corner, shape, strict=True))


def _part(p, whole, part, computed):
    computed = iter(computed)
    starts = (next(computed) if start is None else start for start in p.starts)
    room = zip(starts, whole, part, strict=True)
    return _box([min(max(int(start), 0), n - m) for start, n, m in room], part)
