"""Fills the Jinja templates."""

from __future__ import annotations

import functools
import re

import jinja2

from sketch.resources import resource_folder

_NOT_CODE = re.compile(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|/\*.*?\*/|//.*')
_OPENS_ONE_STATEMENT = re.compile(r"^(?:(?:for|while|if|else if) \(.*\)|else)$")


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(resource_folder("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        # Folding constants costs more start-up time than it ever saves.
        optimized=False,
    )


def render(template_name: str, /, **values: object) -> str:
    return _environment().get_template(template_name).render(values)


def render_c(template_name: str, /, **values: object) -> str:
    return indent_c(render(template_name, **values))


def indent_c(source: str) -> str:
    """Indents by braces, so that no template has to know how deep it is included."""
    lines: list[str] = []
    depth = brackets = hanging = 0
    in_comment = False
    for line in map(str.strip, source.splitlines()):
        if not line:
            if lines and lines[-1] and not lines[-1].endswith("{"):
                lines.append("")
            continue
        code = _NOT_CODE.sub("", line).strip()
        if in_comment or code.startswith("/*"):
            lines.append("    " * depth + " " * in_comment + line)
            in_comment = "*/" not in line
            continue
        level = depth + hanging + (brackets > 0) - code.startswith("}")
        lines.append("    " * level + line)
        depth += code.count("{") - code.count("}")
        brackets += code.count("(") - code.count(")")
        if _OPENS_ONE_STATEMENT.match(code):
            hanging += 1
        elif code.endswith((";", "{")) and not brackets:
            hanging = 0
    return "\n".join(lines).rstrip() + "\n"
