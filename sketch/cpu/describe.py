"""Stages in words, for the head of a C file and for `explain`."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial

from sketch.cpu.schedule.pipeline import PipelineSchedule
from sketch.ir.graph import DType, Origin, Shape
from sketch.ir.stages import Access, Algorithm, Lookup, Pipeline, Stage

# A word, and what follows it.
Fact = tuple[str, str]

_METHODS: dict[Algorithm, str] = {
    "elementwise": "one pass",
    "reduction": "pairwise reduction",
    "sliding": "columns slide along the row in registers",
    "tiled": "one axis at a time, in tiles",
    "ordered": "tap by tap, in float16",
    "direct": "register tiles with vectors along the channels",
    "planar": "register tiles with vectors along the row",
    "winograd": "Winograd F({0}x{0}, 3x3)",
    "sparse": "tap by tap, skipping the padding",
    "streamed": "the larger matrix is read once, as it lies",
    "scan": "a running result",
    "sort": "a sorting network, with a list in each lane",
    "resampling": "one axis at a time, with weights worked out as it goes",
}

_PASSES = {
    "formula": "with every tap written out",
    "taps": "looping over the taps",
    "bands": "looping over columns of taps",
    "counting": "finding a rank bit by bit",
    "histogram": "sliding a histogram",
    "columns": "adding up histograms of columns",
    "heap": "sliding two heaps",
}


def describe_tensor(shape: Shape, dtype: DType) -> str:
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def describe_ops(origins: Sequence[Origin], sized: bool = True) -> str:
    """An op's details may give sizes away."""
    return ", ".join(f"{x.name}({x.detail})" if x.detail and sized else x.name for x in origins)


def _describe_access(access: Access, shape: Shape | None) -> str:
    dtype, in_ring = access.buffer.dtype, access.buffer.space == "local"
    text = f"{_name(dtype)} of any size" if shape is None else describe_tensor(shape, dtype)
    return text + " row by row" * in_ring


@cache
def _name(dtype: DType) -> str:
    return dtype.name


def _shape_read(load: Access) -> Shape:
    shape = load.view.distinct_shape
    if isinstance(load, Lookup):
        return (*(axis.length for axis in load.axes), *(length for length in shape if length > 1))
    return shape


def describe_stage(stage: Stage, sized: bool = True, detailed: bool = True) -> list[Fact]:
    detailed &= sized
    method = _METHODS[stage.algorithm].format(stage.winograd_tile)
    reads = (_describe_access(x, _shape_read(x) if sized else None) for x in stage.loads)
    writes = (_describe_access(x, stage.shape if sized else None) for x in stage.stores)
    return [
        ("reads:", ", ".join(reads)),
        ("before:", describe_ops(stage.before, detailed)),
        ("anchor:", describe_ops(stage.anchor_ops, detailed)),
        ("after:" if stage.anchors else "ops:", describe_ops(stage.after, detailed)),
        ("writes:", ", ".join(writes)),
        ("method:", method + ", of exact 8-bit dot products" * stage.multiplies_bytes),
    ]


def describe_passes(schedule: PipelineSchedule) -> str:
    methods = Counter(_PASSES[each.made.method] for each in schedule.passes)
    passes = ", ".join(f"{count} {words}" for words, count in methods.items())
    passes = f": {passes}" if len(methods) > 1 else f" {next(iter(methods))}"
    rings = sum(len(each.rings) for each in schedule.passes)
    unit = "planes" if any(any(each.whole) for each in schedule.passes) else "rows"
    kept = f"; {rings} value{'s' * (rings > 1)} kept as a few {unit} at a time" * bool(rings)
    return f"row by row, in {methods.total()} pass{'es' * (methods.total() > 1)}{passes}{kept}"


def describe_pipeline(pipeline: Pipeline, method: str, sized: bool = True) -> list[Fact]:
    sides = ({x.buffer: x for x in side}.values() for side in (pipeline.loads, pipeline.stores))
    reads, writes = (
        ", ".join(_describe_access(x, x.view.distinct_shape if sized else None) for x in side)
        for side in sides
    )
    ops = describe_ops(pipeline.origins, sized)
    return [("reads:", reads), ("ops:", ops), ("writes:", writes), ("method:", method)]


def as_lines(facts: Sequence[Fact]) -> list[str]:
    wrap = partial(textwrap.wrap, width=92, subsequent_indent=" " * 8)
    return [line for word, text in facts for line in wrap(text, initial_indent=f"{word:8}")]
