"""The values of the template for a kernel of passes."""

import numpy as np

from sketch.emit.expressions import expression, literal, type_name
from sketch.emit.holes import Anchored
from sketch.ir.graph import COMBINING
from sketch.ir.index import Index, Names, greater, lesser, variable
from sketch.ir.stages import Formula, Result
from sketch.opencl.addressing import Position, held_name
from sketch.opencl.code import Code, Heading, Launch
from sketch.opencl.families.windows import drifts
from sketch.opencl.formulas import Shifted
from sketch.opencl.tiles.layout import Coordinate, Layout, Spans
from sketch.opencl.tiles.passes import Loop, Pass
from sketch.opencl.tiles.sizing import Sizer
from sketch.plan.simplify import identity


def tiles(layout: Layout, heading: Heading) -> list[Launch]:
    code, coordinates, names = Code(heading), layout.coordinates, Names()
    for coordinate in coordinates:
        code.name(coordinate.name, coordinate)
    position = Position({x.name: x.axes for x in coordinates}, coordinates[-1].name, aligned=False)
    passes = []
    for at, (each, spans) in enumerate(zip(layout.passes, layout.spans, strict=True)):
        ops = [origin.name.lower() for origin in each.origins]
        is_filling = each.stores[0].buffer.space == "local"
        name = names.of(ops[-1] if ops else "input" if is_filling else "result", at)
        for store in each.stores:
            if store.buffer.space == "local":
                code.pointer(f"{name}_tile", store.buffer)
        passes.append(_pass(code, name, each, position) | {"axes": _axes(each, spans, layout)})
    described = {
        buffer: _tile(code.name("", buffer), spans, coordinates)
        for buffer, spans in layout.tiles.items()
    }
    rooms = [(held_name(room[0].dtype), [described[x] for x in room]) for room in layout.rooms]
    made = iter(passes)
    phases = [[next(made) for _ in phase] for phase in layout.phases]
    grid = list(zip((x.name for x in coordinates), layout.extents, strict=True))
    size, pixel = Sizer(layout).size, coordinates[-1].pixel
    return [code.launch("tiles", size, grid=grid, pixel=pixel, rooms=rooms, phases=phases)]


def _tile(name: str, spans: Spans, coordinates: tuple[Coordinate, ...]) -> dict[str, object]:
    offset: Index = 0
    size: Index = 1
    for coordinate, span in zip(coordinates, spans, strict=True):
        count = span.count * coordinate.pixel
        offset = offset * count + variable(f"({coordinate.name}_)") - span.first * coordinate.pixel
        size *= count
    return {"name": name, "offset": offset, "size": size}


def _axes(each: Pass, spans: Spans, layout: Layout) -> list[dict[str, object]]:
    """On each coordinate: what the pass covers, and the part of that which exists."""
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
    """As a constant."""
    return str(min(count, most)) if isinstance(count, int) else f"LESSER({count}, {most})"


def _pass(code: Code, name: str, each: Pass, position: Position) -> dict[str, object]:
    arguments = ", ".join(["a", *position.coordinates, "n"])
    loops = [
        _loop(code, f"{name}_{loop.combine}{at or ''}", loop, position)
        for at, loop in enumerate(each.loops)
    ]
    pairs = zip(loops, each.loops, strict=True)
    results = [Anchored(f"{x['name']}({arguments})", [loop.combine]) for x, loop in pairs]
    stores = [Shifted.of(store, each.place) for store in each.stores]
    code.reaches(*(x.begin + x.end + 2 * each.formula.shape[x.axis] for x in each.margins))
    hole = code.hole(
        f"compute_{name}", each.formula, position, stores * (not each.margins), results
    )
    values: dict[str, object] = {"name": name, "loops": loops, "compute": hole, "store": None}
    if each.margins:
        values["has_one_fill"] = len({repr(x.fills) for x in each.margins if x.fills}) == 1
        members = [f".of_{at}" * bool(stores[1:]) for at in range(len(stores))]
        given = tuple(Result(at, store.dtype) for at, store in enumerate(stores))
        formula = Formula(each.formula.shape, given, tuple(range(len(given))))
        results = [Anchored(f"value{member}", ["value"]) for member in members]
        values["store"] = code.hole(f"store_{name}", formula, position, stores, results)
    return values


def _loop(code: Code, name: str, loop: Loop, position: Position) -> dict[str, object]:
    dtype = loop.formula.dtypes[0]
    with_tap = Position(position.coordinates, position.along, aligned=False, more=["place tap"])
    values: dict[str, object] = {"name": name, "taps": loop.taps, "type": type_name(dtype)}
    values["tap"] = code.hole(f"{name}_tap", loop.formula, with_tap)
    values["listed"] = loop.listed is not None and code.constant("taps", loop.listed.astype("i4"))
    if loop.combine == "rank":
        code.uses(np.dtype("int32"))
        lowest = literal(identity("max", dtype))
        return values | {"rank": loop.rank, "bits": 8 * dtype.itemsize, "lowest": lowest}
    values["start"] = literal(identity(loop.combine, dtype))
    values["add"] = expression(COMBINING[loop.combine], ["{0}", "{1}"], dtype, dtype, [None, None])
    return values | {
        "rounded_terms": 0 if loop.in_order else loop.taps * drifts(loop.combine, dtype)
    }
