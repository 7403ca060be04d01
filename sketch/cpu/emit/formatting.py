"""Lays out rendered C, so that no template has to know how deep it is included."""

from __future__ import annotations

import re

_WIDTH = 110
_INDENT = "    "
_NOT_CODE = re.compile(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|/\*.*?\*/|//.*')
_OPENS_ONE_STATEMENT = re.compile(r"^(?:(?:for|while|if|else if) \(.*\)|else)$")
_NEUTRAL = re.compile(r" [*/] 1(?![\w.])| [+-] 0(?=[),;\]]| [+-] )")


def drop_neutral_terms(source: str) -> str:
    """Removes the `* 1` and `+ 0` that index arithmetic is left with for some shapes."""
    return _NEUTRAL.sub("", source)


def format_c(source: str) -> str:
    lines: list[str] = []
    # The level of the statements in each open block.
    blocks = [0]
    brackets = hanging = 0
    in_comment = False
    for line in map(str.strip, source.splitlines()):
        if not line:
            if lines and lines[-1] and not lines[-1].endswith("{") and not hanging:
                lines.append("")
            continue
        code = _NOT_CODE.sub("", line).strip()
        if in_comment or code.startswith("/*"):
            lines.append(_INDENT * blocks[-1] + " " * in_comment + line)
            in_comment = "*/" not in line
            continue
        if code.startswith(("}", "return")) and lines and not lines[-1]:
            lines.pop()
        level = blocks[-1] + hanging + (brackets > 0) - code.startswith("}")
        lines += _wrapped(line, code, level)
        for brace in re.findall("[{}]", code):
            blocks = [*blocks, level + 1] if brace == "{" else blocks[:-1]
        brackets += code.count("(") - code.count(")")
        if _OPENS_ONE_STATEMENT.match(code):
            hanging += 1
        elif code.endswith((";", "{")) and not brackets:
            hanging = 0
    return "\n".join(lines).rstrip() + "\n"


def _wrapped(line: str, code: str, level: int) -> list[str]:
    """Breaks plain code after the outermost comma or plus that lets it fit."""
    parts, indent = [], _INDENT * level
    plain = line == code and not line.startswith("#")
    while plain:
        room = _WIDTH - len(indent)
        breaks = [
            m.end() for m in re.finditer(r",(?= )| \+(?= )", line[:room]) if m.end() > room / 2
        ]
        if len(line) <= room or not breaks:
            break
        at = min(
            reversed(breaks), key=lambda end: line.count("(", 0, end) - line.count(")", 0, end)
        )
        parts.append(indent + line[:at])
        line, indent = line[at + 1 :], _INDENT * (level + 2)
    return [*parts, indent + line]
