"""Writes the comment that opens a kernel's C wherever a person gets to see it.

The compiler is given the C without it. A kernel therefore stays in the cache when its source lines
move, and still serves every shape and number that it can.
"""

import linecache
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from sketch.ir import stages
from sketch.ir.printing.listing import ArrayNames
from sketch.ir.printing.values import loops_of
from sketch.ir.stages import Buffer
from sketch.tensor_info import printable

# Of a longer section, the start and the end are shown.
_MOST_LINES, _LAST_LINES = 32, 6
_WIDTH, _LONGEST_SOURCE_LINE = 92, 160
# In a C comment, these would end it, start another, make a trigraph, or join the next line to it.
_UNSAFE = re.compile(r"\*(?=/)|/(?=\*)|\?(?=\?)|\\$")


def heading_of(
    name: str,
    kernel: stages.PlannedKernel,
    facts: Sequence[str],
    pointers: Mapping[str, Buffer],
    arrays: ArrayNames,
) -> str:
    """Returns a C comment with the kernel's source lines, its `facts` and its scalar loops.

    `pointers` are the members of its `struct arrays`, with the buffer that each points at.
    """
    lines = [name]
    if source := _source_lines(kernel):
        lines += ["", "It comes from these lines:", *_section(source)]
    title = "It computes part of" if kernel.is_part else "It computes"
    loops = _section(loops_of(kernel.work, arrays).lines)
    lines += ["", *facts, "", f"{title} what these loops do, in NumPy's terms:", *loops]
    own = {each.buffer for each in (*kernel.loads, *kernel.stores)}
    names = [f"{arrays.of(x)}~is~a->{name}" for name, x in pointers.items() if x in own]
    if names:
        wrapped = textwrap.wrap(f"In the C, {', '.join(names)}.", _WIDTH, break_on_hyphens=False)
        lines += ["", *(line.replace("~", " ") for line in wrapped)]
    return comment(lines)


def comment(lines: Sequence[str]) -> str:
    """Returns any text as a C comment."""
    safe = [_UNSAFE.sub(r"\g<0> ", printable(line).rstrip().removesuffix("\\")) for line in lines]
    return "/*" + "\n *".join(f" {line}" if line else "" for line in safe) + "\n */\n"


def _source_lines(kernel: stages.PlannedKernel) -> list[str]:
    places = sorted({origin.line for origin in kernel.origins if origin.line})
    texts = (linecache.getline(*place).strip()[:_LONGEST_SOURCE_LINE] for place in places)
    pairs = zip(places, texts, strict=True)
    return [f"{Path(path).name}:{n}  {text}" for (path, n), text in pairs if text]


def _section(lines: list[str]) -> list[str]:
    if len(lines) > _MOST_LINES:
        first = _MOST_LINES - _LAST_LINES - 1
        left_out = f"# ... and {len(lines) - first - _LAST_LINES} more lines, then:"
        lines = [*lines[:first], left_out, *lines[-_LAST_LINES:]]
    return [f"    {line}" for line in lines]
