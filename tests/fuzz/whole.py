"""Draws scatters, ranks along long axes, and the ops that need whole arrays."""

from functools import partial

import numpy as np
import scipy.ndimage

import sketch as sk
from sketch import ops
from sketch.ops.gathering import INDEX
from tests.fuzz.everyday import needs_elements, step_of
from tests.fuzz.graphs import call_text, magnitude, sum_tolerance

_UFUNCS = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}


@needs_elements
def scatter(graph, x, axis):
    """Stores or combines `x` in a table. Some of its axes are indexed, and the others are kept."""
    shape, dtype = x.array.shape, x.array.dtype
    first, stop = graph.pick((0, len(shape)), (0, len(shape)), (axis, axis + 1), (0, axis + 1))
    rows = x.array.size // np.prod(shape[first:stop])
    length = min(graph.pick(1, 2, 7, 33, 256, 5000, 70_000), max(1, 200_000 // int(rows)))
    table = graph.leaf((*shape[:first], length, *shape[stop:]), dtype, constant=graph.chance(0.3))
    is_turned, run = graph.chance(0.3), graph.pick(1, 1, 1, 64)
    index_shape = shape[first:stop][:: -1 if is_turned else 1]
    index_type = graph.pick("int64", "int32", "int16", "uint8")
    index = graph.leaf(index_shape, index_type, constant=graph.chance(0.2))
    if index.is_input and run > 1:
        # Neighbours then share a place, as the pixels of one object do.
        index.array[...] = np.repeat(index.array, run)[: index.array.size].reshape(index_shape)
    combine, shift = graph.pick("assign", "sum", "sum", *_UFUNCS), graph.pick(0, length)
    ahead, is_float = (slice(None),) * first, dtype.kind == "f"

    def places(i):
        return (i.T if is_turned else i).astype("int32") % length - shift

    def expect(t, a, i, combine=combine):
        t = t.astype(np.float64 if is_float and combine in ("sum", "product") else t.dtype)
        if combine == "assign":
            t[(*ahead, places(i).ravel())] = a.reshape(*shape[:first], -1, *shape[stop:])
        else:
            _UFUNCS[combine].at(t, (*ahead, places(i)), a)
        return t

    def tolerance(t, a, i):
        if combine == "sum":
            return sum_tolerance(expect(magnitude(t), magnitude(a), i), dtype)
        # In some order, a long product may overflow or vanish on the way.
        octaves = (abs(np.log2(np.where(v == 0, 1, magnitude(v)) + 1e-320)) for v in (t, a))
        is_tame = expect(*octaves, i, "sum") < 1000
        return np.where(is_tame, sum_tolerance(magnitude(expect(t, a, i)), dtype), np.inf)

    def record(t, a, i):
        return ops.scatter([t, a, places(i)], (*ahead, INDEX), combine)

    text = call_text("scatter", "{}", "{}", f"{{}}{'.T' * is_turned} - {shift}", first, combine)
    step = step_of(text, [table, x, index], record, expect=expect, signs_zero=combine == "assign")
    if is_float and combine in ("sum", "product"):
        step.tolerance, step.reorders, step.dtype = tolerance, True, dtype
    return step


@needs_elements
def masked(graph, x, axis):
    """Takes the elements or the rows under a mask, whose count is known as it is under `jit`."""
    shape, is_turned = x.array.shape[: graph.pick(axis + 1, None, None)], graph.chance(0.3)
    levels, least = graph.leaf(shape[:: -1 if is_turned else 1], "int8"), graph.pick(-9, 0, 8, 120)
    count = int((levels.array > least).sum())

    def mask(m):
        return (m.T if is_turned else m) > least

    def record(a, m):
        return ops.masked_elements(a, mask(m), count)

    text = f"{{}}[{{}}{'.T' * is_turned} > {least}]"
    return step_of(text, [x, levels], record, expect=lambda a, m: a[mask(m)])


@needs_elements
def ranks(graph, x, axis):
    """Picks ranks along one axis, from all the elements, or from those under a mask."""
    shape, kind = list(x.array.shape), graph.pick("along", "along", "all", "masked", "median")
    if kind == "median":
        axes = graph.pick(axis, None, (0, axis) if axis else None)
        return step_of(f"median({{}}, {axes})", [x], lambda a: np.median(a, axes), signs_zero=False)
    length, count = shape[axis] if kind == "along" else x.array.size, graph.pick(1, 2, 5, 40)
    shape = [count if at == axis else graph.pick(1, n) for at, n in enumerate(shape)]
    dtype, is_known = graph.pick("int64", "int32", "uint8"), graph.chance(0.4)
    operands = [x, graph.leaf(shape if kind == "along" else [count], dtype, constant=is_known)]
    if kind == "masked":
        operands.append(graph.leaf(x.array.shape, "int8"))
    least = graph.pick(-9, 0, 8, 126)

    def wanted(r):
        # Some are out of range, and are clamped.
        return r.astype("int32") % (length + 2) - 1

    def record(a, r, m=None):
        if kind == "masked":
            picked = ops.select_masked(a, m > least, wanted(r))
            return np.where((m > least).any(), picked, a.dtype.type(0))
        return ops.select_ranks(a if kind == "along" else a.ravel(), wanted(r), along)

    def expect(a, r, m=None):
        a = a if kind == "along" else a.ravel() if kind == "all" else a[m > least]
        a = np.sort(a, along) if a.size else np.zeros(1, a.dtype)
        return np.take_along_axis(a, wanted(r).clip(0, a.shape[along] - 1), along)

    along = axis if kind == "along" else 0
    text = call_text(f"ranks_{kind}", *["{}"] * len(operands), along, least)
    return step_of(text, operands, record, expect=expect, signs_zero=False)


@needs_elements
def objects(graph, x, axis):
    """Labels, floods or measures the distances in a mask, which is sparse, dense or in between."""
    rank, seeds = x.array.ndim, []
    ordered = np.sort(x.array, None)
    least = ordered[int(len(ordered) * graph.pick(0, 0.1, 0.4, 0.6, 0.95))]
    name = graph.pick("label", "binary_fill_holes", "binary_propagation", "distance_transform_edt")
    sides = [3 if name == "label" or rank > 2 else graph.pick(2, 3, 3, 5) for _ in range(rank)]
    structure = graph.numbers.random(sides) < (graph.pick(0.3, 0.6, 1) if rank < 4 else 0.1)
    if name == "label" or graph.chance(0.5):
        structure |= np.flip(structure)
    structure[tuple(side // 2 for side in sides)] = True
    # SciPy reads past an axis that is shorter than the structure.
    fits = name == "label" or all(np.greater_equal(x.array.shape, sides))
    named = {"structure": structure.tolist()} if fits and graph.chance(0.7) else {}
    if name == "distance_transform_edt":
        finds, steps = graph.chance(0.3), [graph.pick(1, 1, 1, 2, 0.5) for _ in range(rank)]
        named = {"sampling": steps, "return_distances": not finds, "return_indices": finds}
    elif name == "binary_propagation":
        seeds, named["border_value"] = [graph.leaf(x.array.shape, "uint8")], graph.pick(0, 1)
    counts = name == "label" and graph.chance(0.4)

    def call(module, a, *others):
        given = {"input": others[0] == 3, "mask": a > least} if others else {"input": a > least}
        result = getattr(module, name)(**given, **named)
        if name == "label":
            return result[0] - result[1] if counts else result[0]
        return result

    text = call_text(name, f"{{}} > {least}", *["{}"] * len(seeds), counts, **named)
    expect = partial(call, scipy.ndimage)
    return step_of(text, [x, *seeds], partial(call, sk.ndimage), expect=expect)


@needs_elements
def measurement(graph, x, axis):
    """Takes the sum, an extreme or the median of each label's elements. Every label has some."""
    name, dtype = graph.pick("sum_labels", "maximum", "minimum", "median"), x.array.dtype
    count, run = min(graph.pick(1, 3, 20, 700), x.array.size), graph.pick(1, 1, 40)
    labels = graph.leaf(x.array.shape, graph.pick("int32", "int64", "uint16"))
    drawn = np.repeat(graph.numbers.integers(count + 2, size=x.array.size), run)[: x.array.size]
    drawn[graph.numbers.choice(len(drawn), count, replace=False)] = np.arange(count) + 1
    labels.array[...] = drawn.reshape(x.array.shape)
    index = np.arange(count) + 1

    def tamed(a):
        # Which of a NaN and a number SciPy takes for the extreme depends on their order.
        a = np.where(a == a, a, 0) if dtype.kind == "f" else a
        return a if name in ("maximum", "minimum") else a.astype("float64").clip(-1e30, 1e30)

    def expect(a, of_each):
        plain = getattr(np, name.removesuffix("_labels").removesuffix("imum"))
        return np.array([plain(tamed(a)[of_each == label]) for label in index])

    def record(a, of_each):
        return getattr(sk.ndimage, name)(tamed(a), of_each, index)

    step = step_of(f"{name}({{}}, {{}}, {count})", [x, labels], record, expect=expect)
    step.signs_zero = False
    if name == "sum_labels":
        step.tolerance = lambda a, of_each: sum_tolerance(expect(abs(tamed(a)), of_each), "float64")
        step.reorders = True
    return step
