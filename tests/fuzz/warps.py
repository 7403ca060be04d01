"""Draws rotations, shifts and samples at given points, whose weights are never negative."""

import numpy as np
import scipy.ndimage

import sketch as sk
from tests.fuzz.elementwise import elementwise
from tests.fuzz.graphs import Step, call_text, magnitude, sum_tolerance

_MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap"]


def warp(graph, x):
    shape, dtype = x.array.shape, x.array.dtype
    if not 0 < len(shape) < 5 or not x.array.size or (dtype.kind != "f" and dtype.itemsize == 8):
        return elementwise(graph, x)
    # Beside an infinity, it matters whether a tiny weight has been rounded to zero.
    is_plain = dtype.kind != "f" or (not graph.has_extremes and np.isfinite(x.array).all())
    order = graph.pick(0, 1, 1, 3 if dtype.kind == "f" else 1) if is_plain else 0
    named = {"order": order, "mode": graph.pick(*_MODES), "cval": 1.0, "prefilter": False}
    name = graph.pick("shift", "map_coordinates", *["rotate"] * 2 * (len(shape) > 1))
    rng = np.random.default_rng(graph.random.getrandbits(32))
    if name == "rotate":
        named |= {"angle": graph.pick(7.0, 33.0, 90.0, -140.0), "reshape": graph.chance(0.3)}
        named["axes"] = tuple(rng.permutation(len(shape))[:2].tolist())
        named["reshape"] &= max(shape) < 100
    elif name == "shift":
        named["shift"] = tuple(graph.pick(0.5, -1.25, 0.3, 7.1) for _ in shape)
    text = call_text(f"ndimage.{name}", "{}", **named)
    if name == "map_coordinates":
        points = np.indices(shape) + rng.uniform(-2, 2, (len(shape), *shape))
        named["coordinates"] = points.astype(graph.pick("float32", "float64"))

    def warped(a, **changes):
        wide = a.astype(float) if a.dtype.kind == "f" else a
        return getattr(scipy.ndimage, name)(wide, **named | changes)

    def expect(a):
        return warped(a) if order else warped(a).astype(dtype)

    def carry(_, slacks):
        slack = warped(np.asarray(slacks[0], float), cval=0)
        return slack if dtype.kind == "f" else np.ceil(slack)

    def tolerance(a):
        # A float32 weight is off by up to 2 ** -24, however small it is.
        return sum_tolerance(warped(magnitude(a)), dtype) + 3e-7 * magnitude(a).max()

    step = Step(text, [x], lambda a: getattr(sk.ndimage, name)(a, **named), expect, carry=carry)
    step.signs_zero = False
    if order and dtype.kind == "f":
        step.tolerance, step.dtype = tolerance, dtype
    return step
