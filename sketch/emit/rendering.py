"""Fills the Jinja templates."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream

from sketch.locks import no_fork
from sketch.resources import content_key, precompiled, resource_folder

# A compiled template depends on Jinja, and on the options and extensions here, besides its text.
_SOURCES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
_SETTING = content_key(jinja2.__version__, _SOURCES)


class _PrecompiledLoader(jinja2.FileSystemLoader):
    """Loads a template's Python from the package's precompiled files, which spares parsing it."""

    def load(self, environment: jinja2.Environment, name: str, globals: Any = None) -> Any:
        text, path, _ = self.get_source(environment, name)
        key = content_key(_SETTING, name, text)
        code = precompiled(name, key, lambda: environment.compile(text, name, path, raw=True))
        # Tracebacks show the template's lines, wherever it was when it was compiled.
        return jinja2.Template.from_code(environment, code.replace(co_filename=path), globals)


class _Scoping(Extension):
    """Puts a stage's prefix on its own names: `scope` in `$name`, and `SCOPE` in `$NAME`."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            is_kernels = token.type == "data" and not str(stream.name).startswith("export/")
            first, *scoped = token.value.split("$") if is_kernels else [token.value]
            yield Token(token.lineno, token.type, first)
            for text in scoped:
                yield Token(token.lineno, "variable_begin", "{{")
                yield Token(token.lineno, "name", "SCOPE" if text[:1].isupper() else "scope")
                yield Token(token.lineno, "variable_end", "}}")
                yield Token(token.lineno, "data", text)


ENVIRONMENT = jinja2.Environment(
    loader=_PrecompiledLoader(resource_folder("templates")),
    extensions=[_Scoping],
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
    # Folding constants costs more time than it ever saves.
    optimized=False,
)


def render(template_name: str, /, **values: object) -> str:
    """Returns the text of a template in `templates/`, filled with `values`."""
    # Jinja's cache of templates has a lock, which a forked child must not inherit while it is held.
    with no_fork:
        return ENVIRONMENT.get_template(template_name).render(values)
