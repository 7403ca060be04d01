"""Runs the scalar loops that a plan prints as, to show that they say what it computes."""

import functools
import math

import numpy as np
import scipy.ndimage

from sketch.ir import graph
from sketch.ir.printing.listing import ArrayNames
from sketch.ir.printing.values import loops_of
from tests.interpreter import compute
from tests.reference import cast


def _reflected(repeats_edge):
    def index(position, length):
        period = max(1, 2 * length - (0 if repeats_edge else 2))
        position %= period
        return position if position < length else period - position - repeats_edge

    return index


def _within(index, length):
    if not -length <= index < length:
        raise IndexError(index)
    return index % length


def _spline_taps(position, length, order, mode):
    """Asks SciPy how much each element weighs. What is left is the weight of the fill."""
    options = {"order": order, "mode": mode, "prefilter": False}
    weights = [scipy.ndimage.map_coordinates(x, [[position]], **options)[0] for x in np.eye(length)]
    yield from ((index, weight) for index, weight in enumerate(weights) if weight)
    if mode.endswith("constant"):
        yield None, 1 - sum(weights)


def _resize_taps(centre, length, kind, width, a=0, repeat_ends=False):
    def weight(distance):
        if kind == "area":
            return max(0, min(distance + 0.5, width / 2) - max(distance - 0.5, -width / 2))
        d = abs(distance) / width
        if kind == "linear":
            return max(0, 1 - d)
        near, far = ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return near if d < 1 else far if d < 2 else 0

    places = range(math.floor(centre - 2 * width - 1), math.ceil(centre + 2 * width + 2))
    taps = [(p, weight(p - centre)) for p in places if repeat_ends or 0 <= p < length]
    taps = [(p, w) for p, w in taps if w] or [(round(centre), 1)]
    total = sum(w for _, w in taps)
    return [(min(max(p, 0), length - 1), w / total) for p, w in taps]


def _combining(function):
    def combined(values):
        values = np.array(list(values))
        return (
            function(values, dtype=values.dtype)
            if function in (np.sum, np.prod)
            else function(values)
        )

    return combined


def _whole(kind, dtype):
    """The interpreter says what these mean. Their settings have the names of the fields."""

    def function(*arrays, **settings):
        anchor = kind(tuple(range(arrays[0].ndim)), **settings)
        return compute(anchor, arrays, arrays[0].shape, np.dtype(dtype))

    return function


_NAMES = vars(np) | {
    **{name: _combining(getattr(np, name)) for name in ("sum", "prod", "mean", "max", "min")},
    "symmetric": _reflected(True),
    "reflect": _reflected(False),
    "saturate": lambda x, kind: cast(np.asarray(x), kind)[()],
    "within": _within,
    "check": lambda holds, value: holds,
    "resize_taps": _resize_taps,
    "spline_taps": _spline_taps,
    "affine": lambda row, *indices: sum(map(np.multiply, indices, row), row[-1]),
    "scaled": lambda row, i: min((i + row[0]) * row[1] + row[2], row[3]),
    "round_half_away": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "where": lambda condition, x, y: x if condition else y,
    "number_sets": _whole(graph.Label, "int32"),
    "reached": _whole(graph.Flood, bool),
    "squared_distances": _whole(graph.Distance, float),
    "nearest_false": functools.partial(_whole(graph.Distance, "int32"), finds=True),
    "erf": math.erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "truncate_divide": lambda a, b: (a - np.fmod(a, b)) // b,
}


def run_listings(plan, inputs):
    """Returns the outputs by their numbers. Each kernel's loops are run as Python."""
    arrays, memory, outputs = ArrayNames(), {}, {}
    for kernel in plan.kernels:
        listing = loops_of(kernel.work, arrays)
        for access in kernel.loads + kernel.stores:
            buffer, name = access.buffer, arrays.of(access.buffer)
            if buffer.space == "input":
                memory[name] = inputs[buffer.index]
            elif buffer.space == "constant":
                memory[name] = buffer.array
            elif name not in memory:
                memory[name] = np.zeros(buffer.shape, buffer.dtype)
            if buffer.space == "output":
                outputs[buffer.index] = memory[name]
        with np.errstate(all="ignore"):
            exec("\n".join(listing.lines), _NAMES | memory | listing.tables)
    return outputs
