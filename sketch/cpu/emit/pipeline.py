"""Gathers what the templates of a pipeline need. Its extents go in `struct sizes`, not in C."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.emit.boxes import boxes_code
from sketch.cpu.emit.formulas import unsplit_code
from sketch.cpu.emit.loops import loop_code
from sketch.cpu.emit.symbols import PipelineSymbols, RowsCode, SlotsCode
from sketch.cpu.filters.parts import RowPass, RowSource
from sketch.cpu.schedule.bounds import PassSchedule
from sketch.cpu.schedule.pipeline import PipelineSchedule
from sketch.cpu.schedule.sizes import Form
from sketch.ir.graph import Origin
from sketch.ir.stages import Buffer


class PassCode(NamedTuple):
    name: str
    ops: str
    template: str
    # So many rows are made by one call: as a band, or else one after another.
    block: int
    rows: int
    # The coordinate along which they follow each other.
    along: str
    # C for its lengths along the row axes and the row, and for the columns that an item needs.
    extents: Form
    width: str
    before: str
    after: str
    targets: tuple[RowsCode, ...]
    parts: tuple[object, ...]
    slots: SlotsCode | None


def pipeline_form(s: PipelineSchedule, arrays: Arrays) -> Form:
    symbols = PipelineSymbols(s, arrays)
    for dimension, tiles in zip(s.dimensions, s.tiles, strict=True):
        values = {"extent": dimension.extent, "step": dimension.step, "tiles": tiles}
        symbols.sizes |= {f"{dimension.name}_{name}": value for name, value in values.items()}
    if copied := [ring.node.dtype for each in s.passes for ring in each.rings if ring.middle]:
        lanes = arrays.lanes * arrays.lane_bits // (8 * min(dtype.itemsize for dtype in copied))
        for name, span in zip(("direct", "uncopied"), s.middles(lanes), strict=True):
            symbols.sizes |= {f"{name}_first": span.start, f"{name}_end": span.stop}
    passes = tuple(_pass_values(each, symbols) for each in s.passes)
    scratch = Buffer("local", np.dtype("uint8"), symbols.scratch_bytes)
    arrays.written.add(scratch)
    arrays.pointer("scratch", scratch, scratch.dtype)
    shared = Form(channels=symbols.channels, cleared=tuple(symbols.cleared))
    shared["rows"], dimensions = tuple(symbols.rows.values()), tuple(x.name for x in s.dimensions)
    return Form(passes=passes, layout=shared, rows=tuple(s.frame.names), dimensions=dimensions)


def _pass_values(each: PassSchedule, symbols: PipelineSymbols) -> PassCode:
    made, frame = each.made, symbols.frame
    nodes = [
        read.node for part in made.parts for read, source in part.sources.items() if not source
    ]
    nodes = [node for node in (*nodes, *(x.node for x in made.parts[0].results)) if node.operands]
    origins = sorted({node.origin for node in nodes if node.origin.name})
    name = symbols.name(_stem(made, origins), made)
    extents = {
        n: symbols.size(f"{name}_{n}", made.shape[a])
        for n, a in zip(frame.names, frame.rows, strict=True)
    }
    width = symbols.size(f"{name}_width", frame.width(made.shape))
    slots = _slots(each, name, symbols) if each.rings else None
    targets = tuple(symbols.target(x, name, extents, slots) for x in made.targets)
    parts: tuple[object, ...]
    if made.is_split:
        parts = boxes_code(each, name, symbols)
    elif each.bands:
        parts = (unsplit_code(made.parts[0], each.bands[0], name, symbols),)
    else:
        parts = (loop_code(made.parts[0], each.rows, name, symbols),)
    reach = [str(symbols.pixels(f"{name}_reach", x[frame.x])) for x in (each.before, each.after)]
    ops = ", ".join(dict.fromkeys(x.name for x in origins)) or "a copy, with room for its border"
    along = frame.names[frame.rows.index(each.axis)] if each.axis in frame.rows else ""
    along = "y" if each.block > 1 else along
    heading = name, ops, "boxes" if made.is_split else made.method, each.block, each.rows, along
    return PassCode(*heading, Form(extents), width, reach[0], reach[1], targets, parts, slots)


def _stem(made: RowPass, origins: Sequence[Origin]) -> str:
    """A pass is named after the op whose value it makes."""
    rings = [x.node.origin for x in made.targets if isinstance(x, RowSource) and x.node.operands]
    return next((x.name.lower() for x in (*rings, *origins[::-1]) if x.name), "bordered")


def _slots(each: PassSchedule, name: str, symbols: PipelineSymbols) -> SlotsCode:
    s, periods, counts = symbols.schedule, list[str](), list[str]()
    slots = s.slots(each, masked=True)
    for n, whole, (period, count) in zip(s.frame.names, each.whole, slots, strict=True):
        periods.append(symbols.size(f"{name}_{n}_period", period) if whole else str(period))
        counts.append(symbols.size(f"{name}_{n}_slots", count) if counts else "")
    total = math.prod(count for _, count in slots)
    wraps = [axis in s.wrapped for axis in s.frame.rows]
    tags = symbols.scratch(f"{name}_tags", 8 * total, fill=255)
    planes, reach = "", (0, 0)
    reads_rings = any(x and x.producer for part in each.made.parts for x in part.sources.values())
    if each.whole[-1:] == (True,) and reads_rings:
        planes = symbols.scratch(f"{name}_planes", 8 * total // slots[-1][1], fill=255)
        reach = each.before[s.frame.rows[-1]], each.after[s.frame.rows[-1]]
    axes = tuple(zip(s.frame.names, periods, counts, wraps, strict=True))
    margin, pitch = s.row_layout([each])
    row = symbols.size(f"{name}_margin", margin), symbols.size(f"{name}_pitch", pitch)
    return SlotsCode(axes, total * each.rows * pitch, *row, tags, planes, reach)
