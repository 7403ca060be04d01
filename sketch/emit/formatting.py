"""Indents and wraps rendered C, so that no template has to know how deep it is included.

It changes white space alone.
"""

import re

_WIDTH = 110
_INDENT = "    "
_ONE_STATEMENT = ("for (", "while (", "if (", "else if (")
_BRACE = re.compile("[{}]")


def format_c(source: str) -> str:
    """Returns `source` indented by its braces, and with its long lines of code wrapped."""
    lines: list[str] = []
    # For each open block, the level of its statements.
    blocks = [0]
    # The parentheses that are open, and the `if` and `for` lines whose one statement is to come.
    brackets = hanging = 0
    in_comment = False
    for line in map(str.strip, source.splitlines()):
        if not line:
            if lines and lines[-1] and not lines[-1].endswith("{") and not hanging:
                lines.append("")
            continue
        if in_comment or line.startswith("/*"):
            margin = " " if line.startswith("*") else "   " if in_comment else ""
            lines.append(_INDENT * blocks[-1] + margin + line)
            in_comment = "*/" not in line
            continue
        code = line.partition("/*")[0].rstrip()
        if code.startswith(("}", "return")) and lines and not lines[-1]:
            lines.pop()
        level = blocks[-1] + hanging + (brackets > 0) - code.startswith("}")
        indented = _INDENT * level + line
        if len(indented) > _WIDTH and line == code and line[0] != "#":
            lines += _wrapped(line, level)
        else:
            lines.append(indented)
        for brace in _BRACE.findall(code):
            blocks = [*blocks, level + 1] if brace == "{" else blocks[:-1]
        brackets += code.count("(") - code.count(")")
        if code == "else" or (code.startswith(_ONE_STATEMENT) and code.endswith(")")):
            hanging += 1
        elif code.endswith((";", "{")) and not brackets:
            hanging = 0
    return "\n".join(lines).rstrip() + "\n"


def _wrapped(line: str, level: int) -> list[str]:
    """Returns the lines for `line`, broken after the outermost comma or plus that lets it fit."""
    parts, indent, start = [], _INDENT * level, 0
    while len(line) - start > (width := _WIDTH - len(indent)):
        ends = range(start + width - 1, start + width // 2, -1)
        breaks = [end for end in ends if line[end] == " " and line[end - 1] in ",+"]
        if not breaks:
            break
        at = min(breaks, key=lambda end: line.count("(", start, end) - line.count(")", start, end))
        parts.append(indent + line[start:at])
        start, indent = at + 1, _INDENT * (level + 2)
    return [*parts, indent + line[start:]]
