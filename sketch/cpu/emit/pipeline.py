"""Gathers what the templates of a pipeline need. Its extents go in `struct sizes`, not in the C."""

import math
from collections import Counter, defaultdict

import numpy as np

from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.emit.boxes import box_forms
from sketch.cpu.emit.formulas import formula_form
from sketch.cpu.emit.loops import loop_form
from sketch.cpu.emit.symbols import PipelineSymbols, results_name, stem_of
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.parts import RowPass
from sketch.cpu.schedule.bounds import PassSchedule
from sketch.cpu.schedule.pipeline import PipelineSchedule
from sketch.cpu.schedule.sizes import Form
from sketch.emit.expressions import type_name
from sketch.ir.graph import Concatenate, Map, Node, Stencil
from sketch.ir.stages import Buffer
from sketch.symbolic import max, min

_WORK = Map | Stencil | Concatenate


def pipeline_form(s: PipelineSchedule, arrays: Arrays) -> Form:
    """Returns the values for filters/pipeline.c.j2, and adds to `arrays` all that they name."""
    symbols = PipelineSymbols(s, arrays)
    for dimension, tiles in zip(s.dimensions, s.tiles, strict=True):
        values = {"extent": dimension.extent, "step": dimension.step, "tiles": tiles}
        symbols.sizes |= {f"{dimension.name}_{name}": value for name, value in values.items()}
    if copied := [ring.node.dtype for each in s.passes for ring in each.rings if ring.middle]:
        lanes = arrays.target.lanes(8 * min(dtype.itemsize for dtype in copied))
        for name, span in zip(("direct", "uncopied"), s.middles(lanes), strict=True):
            symbols.sizes |= {f"{name}_first": span.start, f"{name}_end": span.stop}
    titles = [_title(each.row_pass, s.frame) for each in s.passes]
    counts, passes = Counter(stem for stem, _ in titles), []
    for each, (stem, axis) in zip(s.passes, titles, strict=True):
        name = symbols.name(f"{stem}_{axis}" if axis and counts[stem] > 1 else stem)
        passes.append(_pass_form(each, name, symbols))
    if symbols.scratch_bytes:
        scratch = Buffer("local", np.dtype("uint8"), symbols.scratch_bytes)
        arrays.written.add(scratch)
        arrays.pointer("scratch", scratch, scratch.dtype)
    form = Form(passes=tuple(passes), values=tuple(symbols.rows.values()))
    form |= {"channels": symbols.channels, "cleared": tuple(symbols.cleared)}
    return Form(form, rows=tuple(s.frame.row_axes), dimensions=tuple(x.name for x in s.dimensions))


def _computed(each: RowPass) -> list[Node]:
    """Returns the nodes that a pass computes, less Pads and Slices, in the order of their ops."""
    nodes = [read.node for part in each.parts for read, x in part.sources.items() if x is None]
    if each.method != "formula":
        nodes = [each.parts[0].results[0].node]
    work = (x for x in reversed(nodes) if isinstance(x.primitive, _WORK) and x.origin.name)
    return sorted(work, key=lambda node: node.origin.serial)


def _axes_of(node: Node, frame: RowFrame) -> list[str]:
    """Returns the names of the axes along which a Stencil has several taps, if it is one."""
    if not isinstance(node.primitive, Stencil):
        return []
    axes = (frame.row_axes | {"x": frame.x}).items()
    return [name for name, axis in axes if node.primitive.size[axis] > 1]


def _title(each: RowPass, frame: RowFrame) -> tuple[str, str]:
    """Returns the stem of a pass's name, and the one axis along which it filters, if it has one.

    The stem is the op of its last Stencil, or else its last op. A pass that only converts or
    copies is named after what it reads.
    """
    nodes = _computed(each)
    if work := [node for node in nodes if node.primitive != Map("cast")]:
        main = max(reversed(work), key=lambda node: isinstance(node.primitive, Stencil))
        axes = {axis for x in work if x.origin == main.origin for axis in _axes_of(x, frame)}
        return main.origin.name.lower(), axes.pop() if len(axes) == 1 else ""
    stem = next(map(stem_of, each.sources), "constant")
    return f"{stem}_as_{type_name(nodes[-1].dtype)}" if nodes else f"{stem}_copy", ""


def _described(each: RowPass, frame: RowFrame) -> tuple[str, ...]:
    """Returns each op of a pass with its steps there, as in "sobel (cast, sum along x)"."""
    ops: dict[str, dict[str, None]] = defaultdict(dict)
    for node in _computed(each):
        steps, primitive = ops[node.origin.name], node.primitive
        if isinstance(primitive, Stencil) and (axes := _axes_of(node, frame)):
            steps[f"{primitive.combine} along {' and '.join(axes)}"] = None
        elif isinstance(primitive, Map) and primitive.function != node.origin.name.lower():
            steps[primitive.function] = None
    return tuple(f"{op} ({', '.join(steps)})" if steps else op for op, steps in ops.items())


def _pass_form(each: PassSchedule, name: str, symbols: PipelineSymbols) -> Form:
    """Returns what a template in templates/filters/ is given as `p`."""
    row_pass, frame = each.row_pass, symbols.frame
    # One call computes `block` rows one after another, or else `rows` rows as a band. They follow
    # each other `along` one coordinate.
    along = next((n for n, axis in frame.row_axes.items() if axis == each.axis), "")
    p = Form(name=name, block=each.block, rows=each.rows, along="y" if each.block > 1 else along)
    p["template"] = "boxes" if row_pass.is_split else row_pass.method
    p["extents"] = Form(symbols.extents(name, row_pass.shape))
    p["width"] = symbols.size(f"{name}_width", frame.width(row_pass.shape))
    p["slots"] = _slots_form(each, name, p["extents"], symbols) if each.rings else None
    # The rows of each target, by the name of the local pointers to them.
    targets = map(symbols.rows_of, row_pass.targets)
    p["targets"] = Form({results_name(at): rows for at, rows in enumerate(targets)})
    if row_pass.is_split:
        p["parts"] = box_forms(each, name, symbols)
    elif each.bands:
        p["part"] = formula_form(row_pass.parts[0], each.bands[0], name, symbols)
    else:
        p["part"] = loop_form(each, name, symbols)
    p["before"] = symbols.halo(f"{name}_halo", each.before[frame.x])
    p["after"] = symbols.halo(f"{name}_halo", each.after[frame.x])
    # Its comment says what it computes, and from what.
    sources = (symbols.rows[x].name if x.producer else stem_of(x) for x in row_pass.sources)
    return Form(p, ops=_described(row_pass, frame), sources=tuple(dict.fromkeys(sources)))


def _slots_form(each: PassSchedule, name: str, extents: Form, symbols: PipelineSymbols) -> Form:
    """Adds the rings of a pass to `symbols`, and returns what finds a row's place in them."""
    s, frame, axes = symbols.schedule, symbols.frame, list[tuple[str, str, str, bool]]()
    slots = s.slots(each, masked=True)
    for at, (n, (period, count)) in enumerate(zip(frame.row_axes, slots, strict=True)):
        repeat = symbols.size(f"{name}_{n}_period", period) if each.spans_tile[at] else str(period)
        # No slot's number depends on how many the first axis has.
        counted = symbols.size(f"{name}_{n}_slots", count) if at else ""
        axes.append((n, repeat, counted, frame.rows[at] in s.wrapped))
    total = math.prod(count for _, count in slots)
    # A tag says which band a slot holds. Bytes of 255 make it -1, which is no band's.
    form = Form(axes=tuple(axes), tags=symbols.scratch(f"{name}_tags", 8 * total, fill=255))
    if any(each.spans_tile) and any(x.producer for x in each.row_pass.sources):
        # The pass computes the tile's rows of a plane in one go, so each plane has a tag too.
        form["planes"] = symbols.scratch(f"{name}_planes", 8 * total // slots[-1][1], fill=255)
        form["halo"] = each.before[frame.rows[-1]], each.after[frame.rows[-1]]
    margin, pitch = s.row_layout([each])
    form["margin"] = symbols.size(f"{name}_margin", margin)
    form["pitch"] = symbols.size(f"{name}_pitch", pitch)
    for ring in each.rings:
        symbols.add_ring(ring, symbols.name(f"{name}_ring"), extents, total * each.rows * pitch)
    return form
