"""Fills the Jinja templates."""

from __future__ import annotations

import functools

import jinja2

from sketch.cpu.emit.formatting import format_c
from sketch.locks import no_fork
from sketch.resources import resource_folder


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
    # Jinja's cache of templates has a lock.
    with no_fork:
        return _environment().get_template(template_name).render(values)


def render_c(template_name: str, /, **values: object) -> str:
    return format_c(render(template_name, **values))
