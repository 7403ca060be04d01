"""Writes the comment that opens a kernel's C wherever a person gets to see it.

The compiler is given the C without it. A kernel therefore stays in the cache when its source lines
move, and still serves every shape and number that it can.
"""

import linecache
import re
from collections.abc import Sequence
from pathlib import Path

from sketch.ir import stages
from sketch.ir.printing.listing import ArrayNames
from sketch.ir.printing.values import loops_of
from sketch.tensor_info import printable

# Of a longer section, the start and the end are shown.
_MOST_LINES, _LAST_LINES = 32, 6
_LONGEST_SOURCE_LINE = 160
# In a C comment, these would end it, start another, make a trigraph, or join the next line to it.
_UNSAFE = re.compile(r"\*(?=/)|/(?=\*)|\?(?=\?)|\\$")


def heading_of(
    name: str, kernel: stages.PlannedKernel, facts: Sequence[str], arrays: ArrayNames
) -> str:
    """Returns a C comment with the kernel's source lines, its `facts` and its scalar loops."""
    lines = [name]
    if source := _source_lines(kernel):
        lines += ["", "It comes from these lines:", *_section(source)]
    title = "It computes part of" if kernel.is_part else "It computes"
    loops = _section(loops_of(kernel.work, arrays).lines)
    return comment(
        [*lines, "", *facts, "", f"{title} what these loops do, in NumPy's terms:", *loops]
    )


def comment(lines: Sequence[str]) -> str:
    """Returns any text as a C comment."""
    safe = [_UNSAFE.sub(r"\g<0> ", printable(line).rstrip().removesuffix("\\")) for line in lines]
    return "/*" + "\n *".join(f" {line}" if line else "" for line in safe) + "\n */\n"


def _source_lines(kernel: stages.PlannedKernel) -> list[str]:
    places = sorted({origin.line for origin in kernel.origins if origin.line})
    texts = (linecache.getline(*place).strip()[:_LONGEST_SOURCE_LINE] for place in places)
    return [f"{Path(path).name}:{n}  {text}" for (path, n), text in zip(places, texts, strict=True)]


def _section(lines: list[str]) -> list[str]:
    if len(lines) > _MOST_LINES:
        first = _MOST_LINES - _LAST_LINES - 1
        left_out = f"# ... and {len(lines) - first - _LAST_LINES} more lines, then:"
        lines = [*lines[:first], left_out, *lines[-_LAST_LINES:]]
    return [f"    {line}" for line in lines]
