"""Stages in words, for the head of a C file and for `explain`."""

import textwrap
from collections.abc import Sequence
from functools import partial

from sketch.ir.graph import DType, Origin, Shape
from sketch.ir.stages import Access, Algorithm, Stage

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


def describe_tensor(shape: Shape, dtype: DType) -> str:
    return f"{dtype.name}[{', '.join(map(str, shape))}]"


def describe_ops(origins: Sequence[Origin]) -> str:
    return ", ".join(f"{op.name}({op.detail})" if op.detail else op.name for op in origins)


def _describe_access(access: Access, shape: Shape) -> str:
    in_ring = access.buffer.space == "local"
    return describe_tensor(shape, access.buffer.dtype) + " row by row" * in_ring


def describe_stage(stage: Stage) -> list[str]:
    facts = {
        "reads:": ", ".join(_describe_access(x, x.view.distinct_shape) for x in stage.loads),
        "before:": describe_ops(stage.before),
        "anchor:": describe_ops(stage.anchor_ops),
        "after:" if stage.anchors else "ops:": describe_ops(stage.after),
        "writes:": ", ".join(_describe_access(store, stage.shape) for store in stage.stores),
        "method:": _METHODS[stage.algorithm].format(stage.winograd_tile),
    }
    wrap = partial(textwrap.wrap, width=92, subsequent_indent=" " * 8)
    return [line for word, text in facts.items() for line in wrap(text, initial_indent=f"{word:8}")]
