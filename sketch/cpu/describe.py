"""Stages in words, for the head of a C file and for `explain`."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from sketch.cpu.schedule.pipeline import PipelineSchedule
from sketch.ir.graph import DType, Origin, Shape
from sketch.ir.stages import Access, Algorithm, Lookup, Pipeline, Stage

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


def describe_ops(origins: Sequence[Origin]) -> str:
    return ", ".join(f"{op.name}({op.detail})" if op.detail else op.name for op in origins)


def _describe_access(access: Access, shape: Shape) -> str:
    in_ring = access.buffer.space == "local"
    return describe_tensor(shape, access.buffer.dtype) + " row by row" * in_ring


def _shape_read(load: Access) -> Shape:
    shape = load.view.distinct_shape
    if isinstance(load, Lookup):
        return (*(axis.length for axis in load.axes), *(length for length in shape if length > 1))
    return shape


def describe_stage(stage: Stage) -> list[str]:
    facts = {
        "reads:": ", ".join(_describe_access(x, _shape_read(x)) for x in stage.loads),
        "before:": describe_ops(stage.before),
        "anchor:": describe_ops(stage.anchor_ops),
        "after:" if stage.anchors else "ops:": describe_ops(stage.after),
        "writes:": ", ".join(_describe_access(store, stage.shape) for store in stage.stores),
        "method:": _METHODS[stage.algorithm].format(stage.winograd_tile),
    }
    return _lines(facts)


def describe_pipeline(
    pipeline: Pipeline, schedule: PipelineSchedule
) -> tuple[list[str], list[str]]:
    """For its C, which serves any size and any weights, and for `explain`."""
    methods = Counter(_PASSES[each.made.method] for each in schedule.passes)
    passes = ", ".join(f"{count} {words}" for words, count in methods.items())
    passes = f": {passes}" if len(methods) > 1 else f" {next(iter(methods))}"
    rings = sum(len(each.rings) for each in schedule.passes)
    unit = "planes" if any(any(each.whole) for each in schedule.passes) else "rows"
    kept = f"; {rings} value{'s' * (rings > 1)} kept as a few {unit} at a time" * bool(rings)
    method = f"row by row, in {methods.total()} pass{'es' * (methods.total() > 1)}{passes}{kept}"
    sides = [
        list({x.buffer: x for x in side}.values()) for side in (pipeline.loads, pipeline.stores)
    ]
    reads, writes = (", ".join(f"{x.dtype.name} of any size" for x in side) for side in sides)
    heading = {
        "reads:": reads,
        "ops:": ", ".join(pipeline.ops),
        "writes:": writes,
        "method:": method,
    }
    reads, writes = (
        ", ".join(_describe_access(x, x.view.distinct_shape) for x in side) for side in sides
    )
    facts = {"reads:": reads, "ops:": describe_ops(pipeline.origins), "writes:": writes}
    return _lines(heading), _lines(heading | facts)


def _lines(facts: Mapping[str, str]) -> list[str]:
    wrap = partial(textwrap.wrap, width=92, subsequent_indent=" " * 8)
    return [line for word, text in facts.items() for line in wrap(text, initial_indent=f"{word:8}")]
