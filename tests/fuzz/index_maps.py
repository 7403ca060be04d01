"""Draws ops that only move elements."""

import numpy as np

from tests.fuzz.graphs import Step, call_text


def index_map(graph, x):
    draws = [_reshape, _transpose, _slice, _slice, _expand_dims, _squeeze, _broadcast_to]
    if x.array.ndim:
        draws += [_concatenate, _concatenate, _pad, _pad, _take]
    if x.tensor.layout in _OTHER_LAYOUT:
        draws += [_to_layout]
    return graph.pick(*draws)(graph, x)


_PAIRS = [("NCW", "NWC"), ("NCHW", "NHWC"), ("NCDHW", "NDHWC"), ("CHW", "HWC")]
_OTHER_LAYOUT = dict(_PAIRS) | {last: first for first, last in _PAIRS}


def _moving(text, operands, move, record=None):
    """Slack moves with the elements."""
    return Step(text, operands, record or move, move, carry=lambda _, slacks: move(*slacks))


def _numpy_call(name, x, *arguments):
    text = call_text(name, "{}", *map(repr, arguments))
    return _moving(text, [x], lambda a: getattr(np, name)(a, *arguments))


def _reshape(graph, x):
    shape = list(x.array.shape)
    cut = graph.random.randint(0, len(shape))
    factor = next((n for n in (4, 3, 2) if x.array.size % n == 0), 1)
    options = [(*shape[:cut], -1), (-1, *shape[cut:]), shape[::-1], (factor, -1), (-1, factor)]
    return _numpy_call("reshape", x, graph.pick(*options))


def _transpose(graph, x):
    return _numpy_call("transpose", x, graph.random.sample(range(x.array.ndim), x.array.ndim))


def _to_layout(graph, x):
    layout = _OTHER_LAYOUT[x.tensor.layout]
    order = [x.tensor.layout.index(name) for name in layout]
    text = f"{{}}.to_layout({layout!r})"
    return _moving(text, [x], lambda a: a.transpose(order), lambda a: a.to_layout(layout))


def _expand_dims(graph, x):
    return _numpy_call("expand_dims", x, graph.random.randint(-1, x.array.ndim))


def _squeeze(graph, x):
    return _numpy_call("squeeze", x)


def _broadcast_to(graph, x):
    shape = [graph.pick(1, 3, 18) if length == 1 else length for length in x.array.shape]
    return _numpy_call("broadcast_to", x, graph.pick([], [2]) + shape)


def _slice(graph, x):
    def item(length):
        if graph.chance(0.5):
            return slice(None)
        if graph.chance(0.15):
            return graph.random.randint(-length, length)
        start, stop = graph.pick(None, 1, length // 3), graph.pick(None, -1, length // 2 + 2)
        step = graph.pick(1, 1, 2, 3, -1, -2)
        return slice(start, stop, step) if step > 0 else slice(stop, start, step)

    key = [item(length) for length in x.array.shape]
    if graph.chance(0.15):
        key.insert(graph.random.randint(0, len(key)), None)
    return _moving(f"{{}}[{tuple(key)}]", [x], lambda a: a[tuple(key)])


def _take(graph, x):
    axis = graph.random.randrange(x.array.ndim)
    length = x.array.shape[axis]
    count = graph.pick(1, 3, 20) if length else 0
    return _numpy_call(
        "take", x, [graph.random.randrange(-length, length) for _ in range(count)], axis
    )


def _concatenate(graph, x):
    axis, parts = graph.random.randrange(x.array.ndim), [x]
    for _ in range(graph.pick(1, 1, 2)):
        shape = list(x.array.shape)
        shape[axis] = graph.pick(0, 1, 3, 16, shape[axis])
        alike = [
            each
            for each in graph.entries
            if (each.array.shape, each.tensor.layout) == (x.array.shape, x.tensor.layout)
        ]
        if graph.chance(0.5):
            parts.append(graph.pick(*alike))
        else:
            parts.append(graph.leaf(shape, x.array.dtype, constant=graph.chance(0.3)))
    graph.random.shuffle(parts)
    text = call_text("concatenate", *["{}"] * len(parts), axis=axis)
    return _moving(text, parts, lambda *arrays: np.concatenate(arrays, axis))


def _pad(graph, x):
    widths = [
        (graph.pick(0, 1, 2, 7), graph.pick(0, 1, 3)) if graph.chance(0.5) else (0, 0)
        for _ in x.array.shape
    ]
    mode = graph.pick("constant", "constant", "edge", "reflect", "symmetric", "wrap")
    options = {"constant_values": graph.pick(0, 1, (2, 5))} if mode == "constant" else {}
    step = _numpy_call("pad", x, widths, mode)
    step.text = call_text("pad", "{}", widths, repr(mode), **options)
    step.record = step.expect = lambda a: np.pad(a, widths, mode, **options)
    return step
