"""Stages in words, for the head of a C file and for `explain`."""

import hashlib
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache, partial

from sketch.ir.graph import DType, Origin, Shape
from sketch.ir.stages import Access, Kernel, Lookup, Stage

# A word, and what follows it.
Fact = tuple[str, str]
_MOST_OPS_IN_NAME = 4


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


def describe_work(stage: Stage, detailed: bool = True) -> list[Fact]:
    return [
        ("before:", describe_ops(stage.before, detailed)),
        ("anchor:", describe_ops(stage.anchor_ops, detailed)),
        ("after:" if stage.anchors else "ops:", describe_ops(stage.after, detailed)),
    ]


def describe_stage(
    stage: Stage, method: str, sized: bool = True, detailed: bool = True
) -> list[Fact]:
    reads = (_describe_access(x, _shape_read(x) if sized else None) for x in stage.loads)
    writes = (_describe_access(x, x.view.shape if sized else None) for x in stage.writes)
    return [
        ("reads:", ", ".join(reads)),
        *describe_work(stage, detailed and sized),
        ("writes:", ", ".join(writes)),
        ("method:", method),
    ]


def describe_pipeline(
    kernel: Kernel, method: str, sized: bool = True, work: Sequence[Fact] = ()
) -> list[Fact]:
    sides = ({x.buffer: x for x in side}.values() for side in (kernel.loads, kernel.stores))
    reads, writes = (
        ", ".join(_describe_access(x, x.view.distinct_shape if sized else None) for x in side)
        for side in sides
    )
    work = work or [("ops:", describe_ops(kernel.origins, sized))]
    return [("reads:", reads), *work, ("writes:", writes), ("method:", method)]


def kernel_name(ops: Sequence[str], text: str) -> str:
    """Its first ops, and a digest of its C."""
    words = list(dict.fromkeys(op.lower() for op in ops))[:_MOST_OPS_IN_NAME] or ["copy"]
    return "_".join([*words, hashlib.sha256(text.encode()).hexdigest()[:10]])


def as_lines(facts: Sequence[Fact]) -> list[str]:
    wrap = partial(textwrap.wrap, width=92, subsequent_indent=" " * 8)
    return [line for word, text in facts for line in wrap(text, initial_indent=f"{word:8}")]


def describe_choices(choices: Mapping[str, object]) -> str:
    """Of tuning. Zero is no choice."""
    return ", ".join(f"{name}={value}" for name, value in choices.items() if value) or "default"
