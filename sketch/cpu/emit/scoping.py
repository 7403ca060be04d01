"""In a template's C, `$name` belongs to one stage, and gets its prefix in a kernel of several."""

from collections.abc import Iterator

from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream


class Scoping(Extension):
    """Reads `$name` as `{{ scope }}name`, and `$NAME` as `{{ SCOPE }}NAME`."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            first, *scoped = token.value.split("$") if token.type == "data" else [token.value]
            yield Token(token.lineno, token.type, first)
            for text in scoped:
                yield Token(token.lineno, "variable_begin", "{{")
                yield Token(token.lineno, "name", "SCOPE" if text[:1].isupper() else "scope")
                yield Token(token.lineno, "variable_end", "}}")
                yield Token(token.lineno, "data", text)
