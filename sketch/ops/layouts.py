"""How ops read the layouts of their operands."""

from collections.abc import Sequence

from sketch.errors import ValidationError
from sketch.ops.builder import Value
from sketch.tensor_info import LAYOUTS


def common_layout(operands: Sequence[Value], rank: int) -> str | None:
    """The layout of a result of `rank`, given operands whose layouts agree at the right."""
    names = [operand.layout for operand in operands if operand.layout]
    if not names:
        return None
    longest = max(names, key=lambda name: len(LAYOUTS[name]))
    for name in names:
        if LAYOUTS[longest][-len(LAYOUTS[name]) :] != LAYOUTS[name]:
            raise ValidationError(
                f"layouts {longest} and {name} do not agree, aligned at the right; reorder one "
                "operand with .to_layout(name), or drop its layout with .with_layout(None)"
            )
    return longest if len(LAYOUTS[longest]) == rank else None


def layout_of(axes: Sequence[str]) -> str | None:
    return next((name for name, each in LAYOUTS.items() if each == tuple(axes)), None)


def spatial_axes(x: Value, count: int | None = None) -> tuple[int, ...]:
    """Where D, H and W lie in `x`, which must have `count` of them."""
    of_rank = (name for name, axes in LAYOUTS.items() if len(axes) == x.ndim)
    fitting = [name for name in of_rank if count in (None, len(_spatial(name)))]
    if x.layout is not None and x.layout in fitting:
        return _spatial(x.layout)
    if x.layout is not None:
        found = len(_spatial(x.layout))
        raise ValidationError(
            f"input {x.info} has {found} spatial axes, not {count}; "
            f"use the op's {found}d form, or another layout"
        )
    if fitting:
        raise ValidationError(
            f"input {x.info} has no layout, so its spatial axes are unknown; "
            f"pass layout= or call .with_layout(name), with one of {', '.join(fitting)}"
        )
    raise ValidationError(
        f"input {x.info} has no layout, and none for this op has {x.ndim} axes; "
        "reshape it, then call .with_layout(name)"
    )


def _spatial(layout: str) -> tuple[int, ...]:
    return tuple(axis for axis, name in enumerate(LAYOUTS[layout]) if name in ("D", "H", "W"))
