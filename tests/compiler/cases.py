"""A case for each path through the kernel templates, with a NumPy reference."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.ndimage

import sketch as sk
from tests import reference
from tests.ops.support import normal, record


@dataclass(frozen=True)
class Case:
    shape: tuple
    layout: str
    # Each step is a pair of functions: of a tensor, and of an array and the layout.
    steps: tuple
    # Words that `explain()` or the C must hold, so that the case stays on its path.
    method: str
    dtype: str = "float32"

    def input(self):
        x = normal(self.shape)
        return (abs(x) * 40 if "int" in self.dtype else x).astype(self.dtype)

    def sketch(self):
        def graph(x):
            return [functools.reduce(lambda value, step: step[0](value), self.steps, x)]

        return record(graph, self.input(), layout=self.layout)

    def expected(self):
        x = self.input()
        start = x.astype("float64") if x.dtype.kind == "f" else x
        return functools.reduce(lambda value, step: step[1](value, self.layout), self.steps, start)


def pool(kind, size, rank=2, **options):
    op = getattr(sk, f"Pool{rank}d")(kind, size, **options)
    return op, lambda x, layout: reference.pool(x, layout, kind, size, **options)


def adaptive(kind, size):
    op = sk.AdaptivePool2d(kind, output_size=size)
    return op, lambda x, layout: reference.adaptive_pool(x, layout, kind, output_size=size)


def conv(*shape, transposed=False, **options):
    weights = normal(shape, seed=1) / np.float32(np.sqrt(np.prod(shape[1:])))
    op = getattr(sk, f"Conv{'Transpose' * transposed}{len(shape) - 2}d")(**options)
    plain = reference.conv_transpose if transposed else reference.conv
    return lambda x: op(x, weights), lambda x, layout: plain(x, layout, weights, **options)


def warp(name, *arguments, **options):
    return (
        lambda x: getattr(sk.ndimage, name)(x, *arguments, order=1, **options),
        lambda x, layout: getattr(scipy.ndimage, name)(x, *arguments, order=1, **options),
    )


def resize(size, mode, **options):
    return (
        lambda x: sk.resize(x, size, mode, **options),
        lambda x, layout: reference.resize(x, layout, size, mode, **options),
    )


def on_mask(function):
    """`function` takes a module like `scipy.ndimage`, and a mask."""
    return lambda x: function(sk.ndimage, x > 0), lambda x, layout: function(scipy.ndimage, x > 0)


def by_value(name, count):
    """A measurement of bytes that are their own labels."""

    def measured(module, x):
        return getattr(module, name)(x, x, range(count))

    return lambda x: measured(sk.ndimage, x), lambda x, layout: measured(scipy.ndimage, x)


def ranked(ranks, axis):
    ranks = np.array(ranks)
    return (
        lambda x: sk.ops.select_ranks(x, ranks, axis),
        lambda x, layout: np.take_along_axis(np.sort(x, axis), ranks, axis),
    )


def both(function):
    return function, lambda x, layout: function(x)


RELU, EXP = both(lambda x: np.maximum(x, 0)), both(np.exp)
SAME3 = {"stride": 1, "pad": 1}
HALVE3 = pool("max", 3, stride=2, pad=1)
SLIDES, TILES, ROWS = "columns slide", "one axis at a time", "row by row"
CHANNELS, ALONG_ROW = "along the channels", "vectors along the row"

CASES = {
    "long rows": Case((2, 40, 333), "CHW", (pool("avg", 3, stride=2, pad=1),), SLIDES),
    "three channels": Case((50, 77, 3), "HWC", (HALVE3,), SLIDES, "uint8"),
    "many channels": Case((1, 19, 23, 132), "NHWC", (pool("avg", 3, **SAME3),), SLIDES),
    "a long signal": Case((1, 70_001), "CW", (pool("avg", 5, 1, stride=2, pad=2),), SLIDES),
    "float16 keys": Case((1, 9, 11, 70), "NHWC", (HALVE3,), SLIDES, "float16"),
    "scans": Case((1, 70, 50, 70), "NHWC", (pool("avg", 13, stride=1, pad=6),), TILES),
    "doubling": Case((150, 700), "HW", (pool("avg", (21, 23), stride=(1, 2), pad=9),), TILES),
    "a volume of scans": Case((20, 30, 40), "DHW", (pool("max", 7, 3, stride=1, pad=3),), TILES),
    "an enlargement": Case((40, 50, 3), "HWC", (resize((90, 77), "cubic"),), "weights worked out"),
    "a reduction": Case((90, 333), "HW", (resize((40, 77), "area"),), "weights worked out"),
    "resized rows": Case((30, 70), "WC", (resize(47, "cubic"),), "weights worked out"),
    "a zoom": Case(
        (40, 50, 3), "HWC", (warp("zoom", (2, 1.5, 1), mode="mirror"),), "down whole rows"
    ),
    "a rotation": Case(
        (90, 133), "HW", (warp("rotate", 25, mode="reflect"),), "a pixel in each lane"
    ),
    "turned channels": Case((20, 30, 21), "HWC", (warp("rotate", 25),), "along the channels"),
    "long taps": Case((3, 900), "CW", (resize(3, "area"),), "weights worked out"),
    "adaptive": Case((3, 101, 333), "CHW", (adaptive("avg", (7, 30)),), TILES),
    "one large plane": Case((700, 901), "HW", (pool("avg", "global"),), "pairwise"),
    "global, channels last": Case((2, 33, 35, 50), "NHWC", (pool("max", "global"),), "pairwise"),
    "global, three channels": Case((33, 35, 3), "HWC", (pool("avg", "global"),), "pairwise"),
    "a line buffer": Case((200, 301), "HW", (EXP, pool("avg", 5, stride=1, pad=2)), ROWS),
    "three pools": Case(
        (300, 211), "HW", (pool("min", 3, **SAME3), pool("max", 3, **SAME3), HALVE3), ROWS
    ),
    "winograd": Case((1, 40, 30, 27), "NCHW", (conv(50, 40, 3, 3, pad=1),), "F(4x4"),
    "small winograd": Case((1, 6, 6, 96), "NHWC", (conv(64, 96, 3, 3, pad=1),), "F(2x2"),
    "winograd and a pool": Case(
        (1, 30, 34, 48), "NHWC", (conv(32, 48, 3, 3, pad=1), RELU, HALVE3), "Winograd"
    ),
    "a stem and a pool": Case(
        (1, 3, 61, 67), "NCHW", (conv(32, 3, 7, 7, stride=2, pad=3), RELU, HALVE3), ROWS
    ),
    "planar and a pool": Case((1, 2, 40, 70), "NCHW", (conv(3, 2, 3, 3), HALVE3), ALONG_ROW),
    "a global pool after": Case(
        (4, 8, 9, 9), "NCHW", (conv(24, 8, 1, 1), RELU, pool("avg", "global")), ROWS
    ),
    "a large pool after": Case(
        (4, 20, 20, 8), "NHWC", (conv(24, 8, 1, 1), pool("max", 13, stride=1)), ROWS
    ),
    "a signal and a pool": Case(
        (5, 6, 200), "NCW", (conv(16, 6, 5, pad=2), RELU, pool("max", 2, 1)), ROWS
    ),
    "a long signal and a pool": Case(
        (1, 6, 9001), "NCW", (conv(24, 6, 5, pad=2), RELU, pool("avg", 3, 1, stride=2, pad=1)), ROWS
    ),
    "a transposed signal and a pool": Case(
        (2, 3001, 6),
        "NWC",
        (conv(6, 20, 5, transposed=True, stride=3), pool("max", 2, 1, stride=3, pad=4)),
        ROWS,
    ),
    "float16 keys of a signal": Case(
        (90, 4), "WC", (pool("avg", 3, 1, **SAME3), pool("min", 3, 1, **SAME3)), ROWS, "float16"
    ),
    "three pools of a signal": Case(
        (40_003, 3),
        "WC",
        tuple(pool(k, 5, 1, stride=s, pad=2) for k, s in [("avg", 2), ("max", 1), ("avg", 3)]),
        ROWS,
    ),
    "a signal that shrinks to one position": Case(
        (3, 40),
        "WC",
        tuple(pool("max", n, 1, stride=s, pad=p) for n, s, p in [(5, 5, 1), (9, 1, 8), (3, 1, 1)]),
        ROWS,
    ),
    "a volume and a pool": Case(
        (1, 8, 9, 10, 6), "NDHWC", (conv(16, 6, 3, 3, 3, pad=1), pool("max", 2, 3)), ROWS
    ),
    "transposed and a pool": Case(
        (1, 11, 13, 8), "NHWC", (conv(8, 16, 4, 4, transposed=True, stride=2), HALVE3), ROWS
    ),
    "expand, then depthwise": Case(
        (1, 70, 70, 8),
        "NHWC",
        (conv(64, 8, 1, 1), RELU, conv(64, 1, 3, 3, groups=64, stride=2, pad=1)),
        ROWS,
    ),
    "far-apart taps": Case(
        (1, 30, 70, 200), "NHWC", (conv(16, 200, 3, 3, dilation=(12, 36), pad=(12, 36)),), CHANNELS
    ),
    "taps mostly in padding": Case(
        (1, 2, 9, 40), "NCHW", (conv(1, 2, 3, 3, stride=2, dilation=300, pad=300),), ALONG_ROW
    ),
    "a long sum": Case((1, 4, 5, 700), "NHWC", (conv(20, 700, 2, 2),), CHANNELS),
    "to three channels": Case(
        (1, 21, 37, 12), "NHWC", (conv(12, 3, 4, 4, transposed=True, stride=2, pad=1),), ALONG_ROW
    ),
    "small groups": Case(
        (1, 32, 41, 45), "NCHW", (conv(32, 4, 3, 3, groups=8, stride=2, pad=1),), ALONG_ROW
    ),
    "depthwise, transposed": Case(
        (1, 5, 19, 37), "NCHW", (conv(5, 1, 4, 4, transposed=True, groups=5, stride=2),), SLIDES
    ),
    "softmax": Case(
        (70, 301), None, ((sk.softmax, lambda x, layout: reference.softmax(x)),), "pairwise"
    ),
    "a scan in parts": Case((140_001,), None, (both(np.cumsum),), "running", "uint8"),
    "a scan in order": Case((9, 200), None, (both(lambda x: x.cumsum(1)),), "running"),
    "a scan of columns": Case((30, 3, 301), None, (both(np.maximum.accumulate),), "running"),
    "places": Case((33, 70), None, (both(lambda x: x.argmax(1)),), "pairwise"),
    "short rows in order": Case((37, 21), None, (both(np.sort),), "sorting network"),
    "a median of planes": Case((6, 5, 37), None, (both(lambda x: np.median(x, 0)),), "network"),
    "ranks of rows": Case((5, 333), None, (ranked([[300, 7]] * 5, 1),), "quickselect"),
    "ranks of columns": Case((99, 37), None, (ranked([range(37)], 0),), "quickselect"),
    "ranks of a long list": Case((300_001,), None, (ranked([5, 150_000], 0),), "histogram"),
    "sums by label": Case((300, 301), None, (by_value("sum_labels", 9),), "a table", "uint8"),
    "labels": Case((400, 333), None, (on_mask(lambda ndi, x: ndi.label(x)[0]),), "union-find"),
    "labels of a volume": Case(
        (9, 10, 70), None, (on_mask(lambda ndi, x: ndi.label(x, np.ones((3,) * 3))[0]),), "seams"
    ),
    "filled holes": Case(
        (400, 333), None, (on_mask(lambda ndi, x: ndi.binary_fill_holes(x)),), "rows of bits"
    ),
    "a flood in one direction": Case(
        (40, 133), None, (on_mask(lambda ndi, x: ndi.binary_fill_holes(x, np.tri(3))),), "of bits"
    ),
    "distances": Case(
        (50, 133), None, (on_mask(lambda ndi, x: ndi.distance_transform_edt(x)),), "exact"
    ),
    "distances in a volume": Case(
        (30, 9, 21), None, (on_mask(lambda m, x: m.distance_transform_edt(x, (2, 1, 1))),), "exact"
    ),
    "nearest places": Case(
        (30, 9, 21),
        None,
        (on_mask(lambda m, x: m.distance_transform_edt(x, (0.2, 1, 0.1), False, True)),),
        "exact",
    ),
    "a look-up table": Case((9, 37), None, (both(lambda x: x[0][x % 37]),), "one pass", "uint8"),
    "rows at computed places": Case(
        (9, 37), None, (both(lambda x: x[(x[:, 0] > 0) * 3 - 2]),), "one pass"
    ),
    "woven channels": Case(
        (41, 53), None, (both(lambda x: np.dstack([x, -x, x * x])),), "one pass"
    ),
    "a few scaled rows": Case((99, 77), None, (both(lambda x: x.T[:3] @ x),), "read once"),
    "a few dot products": Case((77, 99), None, (both(lambda x: x[:3] @ x.T),), "read once"),
    "a transpose": Case((3, 37, 41), None, (both(lambda x: x.transpose(0, 2, 1)),), "one pass"),
    "to planes": Case((33, 35, 3), None, (both(lambda x: x.transpose(2, 0, 1)),), "one pass"),
    "from planes": Case(
        (3, 33, 35), None, (both(lambda x: x.transpose(1, 2, 0)),), "one pass", "uint8"
    ),
}
