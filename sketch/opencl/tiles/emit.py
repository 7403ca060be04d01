"""Writes the OpenCL C of a kernel of passes, by working out the values that its template needs."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sketch.emit.expressions import expression, literal, type_name
from sketch.emit.holes import Anchored
from sketch.ir.graph import COMBINING, identity
from sketch.ir.index import Index, Names, bounds, greater, lesser, variable
from sketch.ir.stages import Apply
from sketch.opencl.addressing import VectorPosition, lane_type
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.families.windows import sums_in_blocks
from sketch.opencl.formulas import Shifted, passing_on
from sketch.opencl.tiles.layout import Coordinate, Spans, TileLayout
from sketch.opencl.tiles.passes import TapLoop, TilePass
from sketch.opencl.tiles.sizing import TileSizer


def tile_launch(layout: TileLayout, ops: Sequence[str]) -> KernelLaunch:
    """Returns the launch that runs the passes of `layout`. It is named after `ops`."""
    writer, coordinates, names = LaunchWriter(ops), layout.coordinates, Names()
    axes = {coordinate.name: coordinate.axes for coordinate in coordinates}
    position = VectorPosition(axes, coordinates[-1].name, aligned=False)
    passes, tiles = {}, {}
    for each, spans in zip(layout.passes, layout.spans, strict=True):
        name = names.of(stem := _pass_name(each, coordinates), each)
        filled = [store.buffer for store in each.stores if store.buffer.space == "local"]
        for at, buffer in enumerate(filled):
            tile = writer.names.of(f"{names.of(stem, buffer) if at else name}_tile", buffer)
            tiles[buffer] = _tile(tile, layout.tiles[buffer], coordinates)
        values = {"axes": _axes(each, spans, layout), "tiles": [tiles[x] for x in filled]}
        passes[each] = _pass(writer, name, each, position) | values
    return writer.launch(
        "tiles",
        TileSizer(layout).size,
        grid=list(zip(axes, layout.extents, strict=True)),
        pixel=coordinates[-1].pixel,
        arrays=[(lane_type(x[0].dtype), [tiles[tile] for tile in x]) for x in layout.local_arrays],
        phases=[[passes[each] for each in phase] for phase in layout.phases],
    )


def _pass_name(each: TilePass, coordinates: Sequence[Coordinate]) -> str:
    """Returns what to call a pass. One whose taps lie along one axis gets `_y` or `_x`."""
    name, along = _main_work(each), []
    taps = [load for load in each.loads if isinstance(load, Shifted) and any(load.steps)]
    for coordinate in coordinates:
        shifts = {(tap.buffer, end) for tap in taps for end in bounds(coordinate.of(tap.shift))}
        if len(shifts) > len({tap.buffer for tap in taps}):
            along.append(coordinate.name)
    return f"{name}_{along[0]}" if len(along) == 1 else name


def _main_work(each: TilePass) -> str:
    """Returns the op that does most of a pass's work, or a word for what it only copies."""
    terms = each.formula.terms
    steps = Counter(x.origin.name for x in terms if isinstance(x, Apply) and x.origin.name)
    is_window = each.stage and set(each.stage.anchor_ops) & set(each.origins)
    if each.loops or is_window:
        # A window or a stencil comes ahead of the ops that finish its result.
        return each.origins[0].name.lower()
    if steps:
        return steps.most_common(1)[0][0].lower()
    spaces = {load.buffer.space for load in each.loads}
    if each.stores[0].buffer.space != "local":
        return "result"
    if each.origins and not each.margins:
        return each.origins[-1].name.lower()
    if "local" in spaces:
        return "padded" if each.margins else "copy"
    return "constants" if spaces == {"constant"} else "input"


def _tile(name: str, spans: Spans, coordinates: Sequence[Coordinate]) -> dict[str, object]:
    """Returns a tile's size, and the offset of an element in it for its `_AT` macro."""
    offset: Index = 0
    size: Index = 1
    for coordinate, span in zip(coordinates, spans, strict=True):
        count = span.count * coordinate.pixel
        offset = offset * count + variable(f"({coordinate.name}_)") - span.first * coordinate.pixel
        size *= count
    return {"name": name, "offset": offset, "size": size}


def _axes(each: TilePass, spans: Spans, layout: TileLayout) -> list[dict[str, object]]:
    """Returns the bounds of a pass on each coordinate.

    The value exists from `low` to `high`, which is 0 to `length` and the margins. The work-group
    computes the part of `span` that exists, from `first` to `end`. That is at most `count`
    positions, or `inside` without the margins. `order` says whose fill a corner gets.
    """
    margins, axes = {margin.axis: margin for margin in each.margins}, []
    for coordinate, span in zip(layout.coordinates, spans, strict=True):
        margin, length = margins.get(coordinate.axes[0]), coordinate.length(each.formula.shape)
        begin, end = (margin.begin, margin.end) if margin else (0, 0)
        axis = {"name": coordinate.name, "span": span, "length": length}
        axis |= {"low": -begin, "high": length + end, "margin": margin}
        axis["first"], axis["end"] = greater(span.first, -begin), lesser(span.end, length + end)
        axis["count"] = _at_most(span.count, begin + length + end)
        axis["inside"] = _at_most(span.count, length)
        axis["order"] = each.margins.index(margin) if margin else len(margins)
        axis["fills"] = list(map(literal, margin.fills)) if margin else []
        axes.append(axis)
    return axes


def _at_most(count: Index, most: int) -> str:
    """Returns the lesser of the two, as a constant expression in C."""
    return str(min(count, most)) if isinstance(count, int) else f"LESSER({count}, {most})"


def _pass(
    writer: LaunchWriter, name: str, each: TilePass, position: VectorPosition
) -> dict[str, object]:
    """Returns the functions of a pass.

    Without margins, `compute` stores its own results. With them it returns those, and `store` takes
    either them or a border's fill.
    """
    loops, results = [], []
    for at, loop in enumerate(each.loops):
        stem = f"{name}_{loop.combine}{at or ''}"
        loops.append(_loop(writer, stem, loop, position))
        call = f"{stem}_of_taps(a, {', '.join(position.parameters)})"
        results.append(Anchored(call, [_main_work(each), loop.combine]))
    stores = [Shifted.of(store, each.place) for store in each.stores]
    writer.reaches(*(x.begin + x.end + 2 * each.formula.shape[x.axis] for x in each.margins))
    own_stores = [] if each.margins else stores
    compute = writer.hole(f"compute_{name}", each.formula, position, own_stores, results)
    values: dict[str, object] = {"name": name, "loops": loops, "compute": compute, "store": None}
    if each.margins:
        kind, given = f"{compute.types[0]}v", [Anchored("value", ["value"])]
        if len(stores) > 1:
            kind = f"struct {compute.name.removeprefix('compute_')}_values"
            given = [Anchored(f"value.of_{at}", ["part"]) for at in range(len(stores))]
        formula = passing_on(stores, each.formula.shape)
        store = writer.hole(f"store_{name}", formula, position, stores, given, {"value": kind})
        values |= {"store": store, "type": kind}
        values["has_one_fill"] = len({repr(x.fills) for x in each.margins if x.fills}) == 1
    return values


def _loop(writer: LaunchWriter, name: str, loop: TapLoop, position: VectorPosition) -> object:
    """Returns the values for the function `{name}_of_taps`, which loops over taps."""
    dtype = loop.formula.dtypes[0]
    values: dict[str, object] = {"name": name, "taps": loop.taps, "type": type_name(dtype)}
    values["tap"] = writer.hole(f"{name}_tap", loop.formula, position, more={"tap": "idx"})
    values["listed"] = loop.listed is not None and writer.constant("taps", loop.listed.astype("i4"))
    values["start"] = literal(identity("max" if loop.combine == "rank" else loop.combine, dtype))
    if loop.combine == "rank":
        writer.uses(np.dtype("int32"))
        return values | {"rank": loop.rank, "bits": 8 * dtype.itemsize}
    add = expression(COMBINING[loop.combine], ["{0}", "{1}"], dtype, dtype, [None, None])
    in_blocks = sums_in_blocks(loop.combine, dtype) and not loop.in_order
    return values | {"add": add, "rounded_terms": loop.taps if in_blocks else 0}
