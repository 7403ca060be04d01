"""Draws gathers, scans, sorts, windows, joined channels and skinny products."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.fuzz.elementwise import elementwise
from tests.fuzz.graphs import Step, magnitude, sum_tolerance


def step_of(text, operands, function, **options):
    """For a function that is the same on tensors. Any slack may reach any result."""

    def carry(arrays, slacks):
        shape = np.shape(options["expect"](*arrays))
        return np.full(shape, np.inf if any(slack.any() for slack in slacks) else 0)

    options = {"expect": function, "carry": carry} | options
    return Step(text, operands, lambda *xs: function(*(x.with_layout(None) for x in xs)), **options)


def _sum(text, operands, function, dtype):
    """`function` is linear in each operand."""
    if dtype.kind != "f":
        return step_of(text, operands, function)
    return step_of(
        text,
        operands,
        function,
        expect=lambda *arrays: function(*(x.astype(np.float64) for x in arrays)),
        tolerance=lambda *arrays: sum_tolerance(function(*map(magnitude, arrays)), dtype),
        reorders=True,
        dtype=dtype,
    )


def needs_elements(draw):
    def drawn(graph, x):
        if not (x.array.ndim and x.array.size):
            return elementwise(graph, x)
        return draw(graph, x, graph.random.randrange(x.array.ndim))

    return drawn


@needs_elements
def gather(graph, x, axis):
    length, kind = x.array.shape[axis], graph.pick("along", "rows", "pair", "table")
    index_type = graph.pick("int64", "int32", "int16", "uint8")
    if kind == "table":
        table = graph.leaf([graph.pick(3, 16, 100), *graph.pick([], [], [3], [20])], x.array.dtype)

        def looked_up(a, t):
            return t[(a > 0) * np.int8(1) - (a < 1) * np.int8(2)]

        return step_of("{1}[signs({0})]", [x, table], looked_up)
    shape = (
        [graph.pick(1, n, n) for n in x.array.shape]
        if kind == "along"
        else graph.pick([], [5], [33], [3, 9])
    )
    index = graph.leaf(shape, index_type, constant=graph.chance(0.2))
    # Either with a check or, where the range is plain to see, without.
    shift = graph.pick(0, length)

    def inside(i, count=length):
        return i.astype("int32") % count - min(shift, count)

    def picked(a, i):
        if kind == "along":
            return np.take_along_axis(a, inside(i), axis)
        if kind == "pair" and axis:
            return a[(inside(i, len(a)), *[slice(None)] * (axis - 1), inside(i))]
        return np.take(a, inside(i), axis)

    step = step_of(f"{kind}({{}}, {{}} - {shift}, {axis})", [x, index], picked)
    if kind != "pair" or not axis:
        # The layout stays, for the spatial ops that may follow.
        step.record = picked
    return step


@needs_elements
def order(graph, x, axis):
    name = graph.pick("argmax", "argmin", "sort", "argsort", "median")
    if name.startswith("argm"):
        axis, keepdims = graph.pick(axis, axis, None), graph.chance(0.5)
        return step_of(
            f"{name}({{}}, {axis})", [x], lambda a: getattr(np, name)(a, axis, keepdims=keepdims)
        )
    key = (*[slice(None)] * axis, slice(graph.pick(5, 20, 64)))
    options = {} if name == "median" else {"kind": "stable"}

    def ordered(a):
        return getattr(np, name)(a[key], axis, **options)

    return step_of(f"{name}({{}}[{key}], {axis})", [x], ordered, signs_zero=False)


@needs_elements
def running(graph, x, axis):
    kind, dtype = graph.pick("sum", "sum", "extreme", "cumprod", "prod"), x.array.dtype
    if kind == "sum":
        axis = graph.pick(axis, axis, None)
        return _sum(f"cumsum({{}}, {axis})", [x], lambda a: a.cumsum(axis), dtype)
    if kind == "extreme":
        ufunc = graph.pick(np.maximum, np.minimum)
        text = f"{ufunc.__name__}.accumulate({{}}, {axis})"
        return step_of(text, [x], lambda a: ufunc.accumulate(a, axis), signs_zero=False)
    wide = "float32" if dtype == np.float16 else None
    return step_of(f"{kind}({{}}, {axis})", [x], lambda a: getattr(a, kind)(axis, wide))


@needs_elements
def windows(graph, x, axis):
    axes = sorted({axis, graph.random.randrange(x.array.ndim)})
    most = graph.pick(3, 5, 80 if len(axes) == 1 else 8) if x.array.size < 30_000 else 3
    sizes = [graph.random.randint(1, min(most, x.array.shape[each])) for each in axes]
    steps = [graph.pick(*[1] * 9, 2, 3, -1) for _ in range(x.array.ndim + len(axes))]
    taps, dtype = tuple(range(-len(axes), 0)), x.array.dtype

    def view(a):
        return sliding_window_view(a, sizes, axes)[tuple(slice(None, None, n) for n in steps)]

    kind, text = (
        graph.pick("max", "min", "sum", "weighted", "view"),
        f"windows({{}}, {sizes}, {axes}, {steps})",
    )
    if kind == "view":
        return step_of(text, [x], view)
    if kind == "sum":
        return _sum(f"{text}.sum()", [x], lambda a: view(a).sum(taps), dtype)
    if kind == "weighted" and dtype not in (bool, np.float16):
        weights = graph.leaf(
            view(x.array).shape[taps[0] :], dtype, constant=graph.chance(0.5), tame=True
        )
        return _sum(f"{text} @ {{}}", [x, weights], lambda a, w: (view(a) * w).sum(taps), dtype)
    extreme = np.max if kind == "max" else np.min
    return step_of(
        f"{text}.{extreme.__name__}()", [x], lambda a: extreme(view(a), taps), signs_zero=False
    )


@needs_elements
def channels(graph, x, axis):
    parts = [lambda a: a, np.square, lambda a: a + a, lambda a: np.flip(a, axis)]
    chosen = graph.random.choices(range(len(parts)), k=graph.pick(2, 3, 3, 4))
    return step_of(
        f"stack({{}}, {chosen}, {axis})", [x], lambda a: np.stack([parts[n](a) for n in chosen], -1)
    )


@needs_elements
def skinny(graph, x, axis):
    few, many = graph.pick(1, 2, 5, 8, 13), graph.pick(17, 64, 150, 333)
    is_turned, is_left = graph.chance(0.5), graph.chance(0.5)
    depth = x.array.size // few or 1
    if depth * many > 1_000_000 or x.array.size < few:
        return elementwise(graph, x)
    large = graph.leaf((many, depth) if is_turned else (depth, many), x.array.dtype)

    def product(a, b):
        a, b = a.reshape(-1)[: few * depth].reshape(few, depth), b.T if is_turned else b
        return a @ b if is_left else b.T @ a.T

    return _sum(
        f"skinny({{}}, {{}}, {few}, {is_turned}, {is_left})", [x, large], product, x.array.dtype
    )
