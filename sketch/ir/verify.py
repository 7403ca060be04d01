"""Checks that a graph is legal. Ops refuse what a user gets wrong, so a failure here is a bug."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sketch.errors import SketchError
from sketch.ir import graph, sampling
from sketch.ir.graph import Adaptive, Node, Shape, Sliding
from sketch.ir.rounding import ceil_div
from sketch.ir.scalars import INDICES, SCALARS, WIDE_FLOATS

# Pairs of whether a rule holds and its wording. A rule may assume that those before it hold.
Rules = Iterator[tuple[bool, str]]


def verify(outputs: Iterable[Node]) -> None:
    """Raises a SketchError that names the first rule that a node behind `outputs` breaks."""
    for node in graph.topological_order(outputs):
        for holds, rule in _rules(node):
            if not holds:
                operands = ", ".join(f"{each.dtype}{each.shape}" for each in node.operands)
                raise SketchError(
                    f"{node.origin.name or 'the graph'}: in the {type(node.primitive).__name__} "
                    f"from [{operands}] to {node.dtype}{node.shape}, {rule}; this is a bug in "
                    "sketch, or in the rule that lowers this op"
                )


def _rules(node: Node) -> Rules:
    count, shape = len(node.operands), node.shape
    match node.primitive:
        case graph.DerivedNumber():
            yield count == 0 and node.size == 1, "there must be one element and no operand"
        case graph.Input(index):
            yield count == 0 and index >= 0, "there must be an index and no operand"
        case graph.Constant(value):
            yield count == 0, "there must be no operand"
            yield (value.shape, value.dtype) == (shape, node.dtype), "the value must fit the node"
        case graph.Count(start):
            yield count == 0 and len(shape) == 1, "there must be one axis and no operand"
            fits = node.dtype in INDICES and 0 <= start <= np.iinfo(node.dtype).max - node.size
            yield fits, "the numbers must fit an index type"
        case graph.Gather(axes):
            yield count == 1 + len(axes), "each axis must have an index"
            table, *indices = node.operands
            yield table.dtype == node.dtype, "the type must stay"
            yield all(x.dtype in INDICES for x in indices), "indices must be int32 or int64"
            yield all(len(x.shape) == len(shape) for x in node.operands), "the rank must stay"
            rest = tuple(1 if axis in axes else n for axis, n in enumerate(table.shape))
            yield from _along(axes, table.shape, rest)
            yield _broadcast(rest, *(x.shape for x in indices)) == shape, "operands must broadcast"
            yield table.size > 0 or node.size == 0, "there must be an element to read"
        case graph.Find(_, axes):
            yield count == 2, "the number of operands is wrong"
            x, places = node.operands
            yield x.shape == places.shape, "each element must have a place"
            yield places.dtype == node.dtype and node.dtype in INDICES, "places must be indices"
            yield from _reduced(axes, x.shape, shape)
        case graph.Map(function):
            yield from _map(node, function)
        case graph.ReadPart(starts):
            yield count > 0, "the number of operands is wrong"
            yield node.operands[0].dtype == node.dtype, "the type must stay"
            yield from _part(node.operands[0].shape, shape, starts, node.operands[1:])
        case graph.WritePart(starts):
            yield count > 1, "the number of operands is wrong"
            x, part, *given = node.operands
            yield x.dtype == part.dtype == node.dtype, "the type must stay"
            yield x.shape == shape, "the shape must stay"
            yield from _part(shape, part.shape, starts, given)
        case graph.Loop() as loop:
            yield from loop_rules(loop, node.operands)
            verify(loop.body.roots)
        case graph.LoopResult(index):
            yield count == 1, "the number of operands is wrong"
            source = node.operands[0].primitive
            outputs = [*source.body.outputs.values()] if isinstance(source, graph.Loop) else []
            yield 0 <= index < len(outputs), "the operand must be a loop with that output"
            fits = (outputs[index].shape, outputs[index].dtype) == (shape, node.dtype)
            yield fits, "it must have the shape and the type of that output"
        case graph.Interpolate() as anchor:
            yield from _interpolation(node, anchor)
        case graph.Select() as anchor:
            yield from _selection(node, anchor)
        case graph.Scatter() | graph.Compress() as anchor:
            yield from _moving(node, anchor)
        case graph.Label() | graph.Flood() | graph.Distance() as anchor:
            yield from _whole_array(node, anchor)
        case primitive:
            wanted = 2 if isinstance(primitive, graph.Contraction) else 1
            is_list = isinstance(primitive, graph.Concatenate) and count > 0
            wanted += isinstance(primitive, graph.Stencil) and count == 2
            yield count == wanted or is_list, "the number of operands is wrong"
            is_of_bytes = isinstance(primitive, graph.Contraction) and node.dtype.kind == "i"
            is_whole = isinstance(primitive, graph.Stencil) and primitive.summation == "truncated"
            operand_dtype = np.dtype("float32") if is_whole else node.dtype
            stays = is_of_bytes or all(x.dtype == operand_dtype for x in node.operands)
            yield stays, "the type must stay"
            yield from _geometry(node, node.operands[0].shape, shape)


def _interpolation(node: Node, anchor: graph.Interpolate) -> Rules:
    count, is_given = len(anchor.axes), anchor.positions == "given"
    yield len(node.operands) == 2 + (count if is_given else 1), "the number of operands is wrong"
    image, fill, *where = node.operands
    yield from _along([each.axis for each in anchor.axes], image.shape, node.shape)
    yield image.size > 0 or not node.size, "there must be an element to read"
    yield image.dtype == fill.dtype == node.dtype and fill.shape == (), "the fill must fit"
    yield 0 <= anchor.order <= 5, "the order must be from 0 to 5"
    yield node.dtype in WIDE_FLOATS or not anchor.order, "a sum must be float32 or float64"
    yield anchor.rounding == "none" or anchor.order == 1, "only order 1 rounds"
    yield anchor.order == 3 or not anchor.is_keys, "Keys's kernel has four taps"
    for each in where:
        if is_given:
            pairs = zip(each.shape, node.shape, strict=False)
            fits = len(each.shape) == len(node.shape) and all(n in (1, m) for n, m in pairs)
            yield fits and each.dtype in WIDE_FLOATS, "coordinates must be floats that broadcast"
        else:
            shape = count, count + 1 if anchor.positions == "affine" else 4
            yield each.shape == shape and each.dtype == np.float64, "the table must fit"


def _selection(node: Node, anchor: graph.Select) -> Rules:
    yield len(node.operands) == 2 + bool(anchor.bins), "the number of operands is wrong"
    keys, *bins, ranks = node.operands
    yield len(anchor.axes) == 1, "there must be one axis"
    yield from _along(anchor.axes, keys.shape, node.shape)
    yield all(x.dtype in INDICES for x in node.operands), "operands must be int32 or int64"
    yield keys.dtype == node.dtype, "the type must stay"
    yield ranks.shape == node.shape, "each result must have a rank"
    yield keys.size > 0 or not node.size, "there must be an element to pick"
    for each in bins:
        yield each.shape == keys.shape == (keys.size,), "bins must be those of a single list"


def _moving(node: Node, anchor: graph.Moving) -> Rules:
    yield len(node.operands) == 2, "the number of operands is wrong"
    values, guide = node.operands
    yield values.shape == guide.shape, "the operands must have one shape"
    yield anchor.axes == tuple(range(len(values.shape))) != (), "it must take all of some axes"
    yield node.shape == (*(1 for _ in anchor.axes[1:]), node.size), "the result must be a row"
    yield values.dtype == node.dtype, "the type must stay"
    if isinstance(anchor, graph.Compress):
        yield guide.dtype.kind == "b", "the mask must be bool"
        return
    yield guide.dtype in INDICES, "places must be int32 or int64"
    yield node.size < np.iinfo(guide.dtype).max, "the places' type must hold the table's length"
    is_coarse = node.dtype.kind == "b" and anchor.combine not in ("max", "min")
    yield not is_coarse and node.dtype != np.float16, "float16 or bool is too coarse"


def _whole_array(node: Node, anchor: graph.WholeArray) -> Rules:
    rank, is_flood = len(node.shape), isinstance(anchor, graph.Flood)
    yield len(node.operands) == 1 + is_flood, "the number of operands is wrong"
    yield all(x.shape == node.shape for x in node.operands), "the shape must stay"
    yield all(x.dtype.kind == "b" for x in node.operands), "operands must be bool"
    yield anchor.axes == tuple(range(rank)) != (), "it must take all of some axes"
    if isinstance(anchor, graph.Distance):
        yield len(anchor.spacings) == rank > 1, "each of two or more axes must have a spacing"
        yield all(n < anchor.LONGEST for n in node.shape), "an axis is too long"
    else:
        offsets = anchor.neighbours
        yield all(len(x) == rank and any(x) for x in offsets), "each neighbour must be an offset"
    if isinstance(anchor, graph.Label):
        opposites = {tuple(-step for step in offset) for offset in anchor.neighbours}
        yield opposites == set(anchor.neighbours), "each neighbour's opposite must be one too"
    if is_flood:
        yield node.dtype.kind == "b", "the result must be bool"
    elif isinstance(anchor, graph.Distance) and not anchor.finds:
        yield node.dtype == np.float64, "squares must be float64"
    else:
        fits = node.dtype in INDICES and node.size <= np.iinfo(node.dtype).max
        yield fits, "the result must be of an index type that counts the elements"


def _map(node: Node, function: str) -> Rules:
    yield function in SCALARS, f"{function} must be in the table"
    row, types = SCALARS[function], [x.dtype for x in node.operands]
    yield graph.can_fail(node) == (function in ("within", "check")), "just checks have failures"
    yield len(types) == row.operands, "the number of operands is wrong"
    if row.rule in ("choice", "check"):
        yield types.pop(0).kind == "b", "the condition must be bool"
    yield len(set(types)) == 1 and types[0] in row.types, "operands must share a type of the row"
    yield row.rule == "cast" or node.dtype == row.result_type(types[0]), "the type is wrong"
    yield _broadcast(*(x.shape for x in node.operands)) == node.shape, "operands must broadcast"


def _part(whole: Shape, part: Shape, starts: Sequence[int | None], given: Sequence[Node]) -> Rules:
    yield len(whole) == len(part) == len(starts), "the rank must stay"
    yield starts.count(None) == len(given), "each start that is not known must be an operand"
    yield all(x.shape == () and x.dtype == np.int64 for x in given), "starts must be int64 numbers"
    boxes = zip(whole, part, starts, strict=True)
    yield all(0 <= (start or 0) <= n - m for n, m, start in boxes), "the part must fit"


def loop_rules(loop: graph.Loop, operands: Sequence[Node]) -> Rules:
    inputs, outputs = list(loop.body.inputs.values()), list(loop.body.outputs.values())
    yield loop.turns >= 1, "there must be a turn"
    is_matched = len(inputs) == len(operands) == len(loop.sources)
    yield is_matched, "each input of the body must have an operand and a source"
    for at, (x, operand, source) in enumerate(zip(inputs, operands, loop.sources, strict=True)):
        yield x.primitive == graph.Input(at), "the inputs of the body must be numbered in order"
        shape = (loop.turns, *x.shape) if source == "rows" else x.shape
        # Formatting a symbolic length would pin it, so these rules are worded only if they fail.
        if (operand.shape, operand.dtype) != (shape, x.dtype):
            yield False, f"operand {at} must be {x.dtype}{shape}"
        if source not in ("same", "rows"):
            is_output = isinstance(source, int) and 0 <= source < len(outputs)
            yield is_output, f'source {at} must be "same", "rows" or the number of an output'
            if (outputs[int(source)].shape, outputs[int(source)].dtype) != (shape, x.dtype):
                yield (
                    False,
                    f"output {source} must be {x.dtype}{shape}, as the input that it feeds is",
                )


def _geometry(node: Node, source: Shape, shape: Shape) -> Rules:
    """Yields the rules that relate the shape of a node to `source`, that of its first operand."""
    match node.primitive:
        case graph.Reshape():
            yield math.prod(source) == node.size, "the size must stay"
        case graph.Broadcast():
            yield _broadcast(source, shape) == shape, "the operand must broadcast"
        case graph.Transpose(permutation):
            yield sorted(permutation) == list(range(len(source))), "each axis must come once"
            yield shape == tuple(source[axis] for axis in permutation), "lengths must follow axes"
        case graph.Slice(starts, steps):
            yield len(source) == len(shape) == len(starts) == len(steps), "the rank must stay"
            for n, m, start, step in zip(source, shape, starts, steps, strict=True):
                inside = 0 <= start < n and 0 <= start + (m - 1) * step < n
                yield step != 0 and (inside or m == 0), "indices must be distinct and in range"
        case graph.Take(axis, indices):
            yield from _along([axis], source, shape)
            yield shape[axis] == len(indices), "each index must give one element"
            inside = not indices or 0 <= min(indices) <= max(indices) < source[axis]
            yield inside, "indices must be in range"
        case graph.Concatenate(axis):
            for piece in node.operands:
                yield from _along([axis], piece.shape, shape)
            yield shape[axis] == sum(x.shape[axis] for x in node.operands), "lengths must add up"
        case graph.Pad(axis, begin, end, mode, fill):
            yield from _along([axis], source, shape)
            yield min(begin, end) >= 0 < source[axis], "a border must lie around some elements"
            yield shape[axis] == begin + source[axis] + end, "lengths must add up"
            yield len(fill) == node.dtype.itemsize * (mode == "constant"), "the fill must fit"
        case graph.Stencil() as stencil:
            yield from _stencil(node, stencil, source)
        case graph.Reduce(combine, axes):
            yield from _reduced(axes, source, shape)
            coarse = node.dtype.kind == "b" or node.dtype == np.float16
            yield combine in ("max", "min") or not coarse, "float16 or bool is too coarse"
        case graph.Scan(combine, axes, in_order):
            yield from _along(axes, source, shape)
            yield len(axes) == 1 and shape == source, "there must be one axis, and the shape stay"
            coarse = node.dtype.kind == "b" or node.dtype == np.float16
            yield combine in ("max", "min") or not coarse, "float16 or bool is too coarse"
            rounds = node.dtype.kind == "f" and combine in ("sum", "product")
            yield rounds or not in_order, "only what rounds has an order"
        case graph.Sort(axes, rank):
            yield from _along(axes, source, shape)
            length = math.prod(source[axis] for axis in axes)
            yield length <= graph.Sort.LONGEST, "there are too many elements"
            if rank is None:
                yield len(axes) == 1 and shape == source, "one axis must keep its length"
            else:
                yield from _reduced(axes, source, shape)
                yield 0 <= rank < length, "the rank must be that of an element"
        case graph.Resample(samplings):
            yield from _along([each.axis for each in samplings], source, shape)
            yield from sampling.rules(samplings, source, shape, node.dtype)
        case graph.Unfold(axis):
            yield from _along([axis], source, shape[:-1])
            yield shape[axis] + shape[-1] == source[axis] + 1, "each window that fits must be there"
        case graph.Window(combine, windows, divisor):
            yield from _along([each.axis for each in windows], source, shape)
            yield from _windows(windows)
            yield combine != "sum" or node.dtype.kind == "f", "a sum must be of floats"
            yield combine == "sum" or divisor is None, "only a sum may have a divisor"
            for each in windows:
                if isinstance(each, Sliding):
                    yield min(each.pad_begin, each.pad_end) >= 0, "pads must not be negative"
                    room = source[each.axis] + each.pad_begin + each.pad_end - each.span
                    most = ceil_div(room, each.stride) + 1
                    yield shape[each.axis] <= most, "only the last window may pass the padding"
        case graph.Contraction(channels, windows, transposed, fill):
            worked = sorted([channels, *(each.axis for each in windows)])
            yield from _along(worked, source, shape)
            yield from _windows(windows)
            types = tuple(each.dtype.char for each in (*node.operands, node))
            is_of_bytes = types in (("B", "b", "i"), ("b", "b", "i")) and not transposed
            is_of_floats = node.dtype in WIDE_FLOATS and not fill
            yield is_of_bytes or is_of_floats, "it must be float32 or float64, or int32 of bytes"
            weights, own = node.operands[1].shape, 3 + len(windows)
            batch = tuple(length for axis, length in enumerate(shape) if axis not in worked)
            leads = len(weights) >= own and weights[:-own] in ((), batch)
            yield leads, "weights must be ([*batch,] groups, outputs, inputs, *taps)"
            groups, outputs, inputs, *taps = weights[-own:]
            yield taps == [each.size for each in windows], "weights must have the windows' taps"
            yield not is_of_bytes or groups == 1 or inputs % 4 == 0, "groups must be whole quads"
            fit = (source[channels], shape[channels]) == (groups * inputs, groups * outputs)
            yield fit, "weights must have the channels of the operand and the result"


def _stencil(node: Node, stencil: graph.Stencil, source: Shape) -> Rules:
    size, combine = stencil.size, stencil.combine
    yield len(source) == len(size) > 0, "the footprint must have the operand's rank"
    fits = tuple(n - k + 1 for n, k in zip(source, size, strict=True))
    yield node.shape == fits, "each place where the footprint fits must give one element"
    yield len(stencil.mask) == math.prod(size) and stencil.taps > 0, "there must be a tap"
    yield 0 <= stencil.rank < stencil.taps, "the rank must be that of a tap"
    weights = len(stencil.weights_for(node.dtype))
    yield weights in (0, stencil.taps * (combine != "rank")), "each tap must have one weight"
    computes = combine == "sum" or weights
    yield (
        node.dtype != np.float16 and not (computes and node.dtype == bool),
        "the type is too coarse",
    )
    if stencil.summation != "any":
        types = {"level": ("f4", "f8"), "ordered": ("f8",), "truncated": ("i4",)}[stencil.summation]
        yield combine == "sum" and node.dtype in types, "only a sum of that type may promise that"
        is_passed = stencil.summation == "ordered" and len(node.operands) > 1
        yield weights > 0 or is_passed, "a sum that promises must have weights"
    for given in node.operands[1:]:
        is_dense = combine == "sum" and not weights and stencil.taps == math.prod(size)
        yield is_dense and given.shape == size, "only a dense sum may take weights, of its shape"


def _along(axes: Sequence[int], source: Shape, shape: Shape) -> Rules:
    """Yields the rules of a primitive that changes only the lengths of `axes`."""
    yield len(source) == len(shape), "the rank must stay"
    ordered = [axis for axis in range(len(shape)) if axis in axes]
    yield len(axes) > 0 and list(axes) == ordered, "axes must be in order and in range"
    kept = all(n == shape[axis] for axis, n in enumerate(source) if axis not in axes)
    yield kept, "the other axes must keep their lengths"


def _reduced(axes: Sequence[int], source: Shape, shape: Shape) -> Rules:
    yield from _along(axes, source, shape)
    yield all(shape[axis] == 1 for axis in axes), "its axes must stay at length 1"


def _windows(windows: Sequence[Sliding | Adaptive]) -> Rules:
    axes = [each.axis for each in windows]
    neighbours = 1 <= len(axes) <= 3 and axes == list(range(axes[0], axes[-1] + 1))
    yield neighbours, "windows must be on one to three neighbouring axes"
    yield len(set(map(type, windows))) == 1, "windows must be all sliding or all adaptive"
    for each in windows:
        if isinstance(each, Sliding):
            least = min(each.size, each.stride, each.dilation)
            yield least > 0, "sizes, strides and dilations must be positive"


def _broadcast(*shapes: Shape) -> Shape | None:
    """Returns the shape that these broadcast to, or None if they do not."""
    result = []
    for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        result.append(next((length for length in lengths if length != 1), 1))
        if any(length not in (1, result[-1]) for length in lengths):
            return None
    return tuple(reversed(result))
