"""Stages in words, for the head of a C file and for `explain`."""

import textwrap
from collections.abc import Sequence

from sketch.ir.graph import DType, Origin, Shape
from sketch.ir.stages import Algorithm, Stage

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
}


def describe_method(stage: Stage) -> str:
    return _METHODS[stage.algorithm].format(stage.winograd_tile)


def describe_tensor(shape: Shape, dtype: DType) -> str:
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def describe_ops(origins: Sequence[Origin]) -> str:
    return ", ".join(f"{op.name}({op.detail})" if op.detail else op.name for op in origins)


def describe_stage(stage: Stage) -> list[str]:
    reads = [
        describe_tensor(load.view.distinct_shape, load.buffer.dtype)
        + " row by row" * (load.buffer.space == "local")
        for load in stage.loads
    ]
    writes = [
        describe_tensor(stage.shape, store.buffer.dtype)
        + " row by row" * (store.buffer.space == "local")
        for store in stage.stores
    ]
    facts = {
        "reads": ", ".join(reads),
        "before": describe_ops(stage.before),
        "anchor": describe_ops(stage.anchor_ops),
        "after" if stage.anchors else "ops": describe_ops(stage.after),
        "writes": ", ".join(writes),
        "method": describe_method(stage),
    }
    return [
        line
        for label, text in facts.items()
        for line in textwrap.wrap(
            text, 92, initial_indent=f"{label + ':':8}", subsequent_indent=" " * 8
        )
    ]
