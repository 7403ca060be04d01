"""Fills the Jinja templates."""

from pathlib import Path
from typing import Any

import jinja2

from sketch.cpu.emit.formatting import format_c
from sketch.cpu.emit.scoping import Scoping
from sketch.locks import no_fork
from sketch.resources import content_key, precompiled, resource_folder

# What a template's code depends on besides its text. The options, extensions and filters are
# covered by being defined in this folder.
_SETTING = content_key(
    jinja2.__version__, [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
)


class _PrecompiledLoader(jinja2.FileSystemLoader):
    def load(self, environment: jinja2.Environment, name: str, globals: Any = None) -> Any:
        text, path, _ = self.get_source(environment, name)
        key = content_key(_SETTING, name, text)
        code = precompiled(name, key, lambda: environment.compile(text, name, path, raw=True))
        # Tracebacks show the template's lines, wherever it was when it was compiled.
        return jinja2.Template.from_code(environment, code.replace(co_filename=path), globals)


ENVIRONMENT = jinja2.Environment(
    loader=_PrecompiledLoader(resource_folder("templates")),
    extensions=[Scoping],
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
    # Folding constants costs more time than it ever saves.
    optimized=False,
)


def render(template_name: str, /, **values: object) -> str:
    # Jinja's cache of templates has a lock.
    with no_fork:
        return ENVIRONMENT.get_template(template_name).render(values)


def render_c(template_name: str, /, **values: object) -> str:
    return format_c(render(template_name, **values))
