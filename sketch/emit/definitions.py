"""Splits rendered C into its top-level definitions, and tells which names each one uses.

This is no C parser. It knows the forms that the templates write, and takes any other text for
something that has to stay.
"""

import functools
import re
import string
from dataclasses import dataclass

from sketch.resources import resource_folder

# Splitting at these is several times as quick as finding identifiers with a pattern.
_TO_SPACES = str.maketrans(dict.fromkeys(string.punctuation.replace("_", ""), " "))
_COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|"[^"\n]*"', re.DOTALL)
_MACRO = re.compile(r"^ *# *define (\w+)(\(.*?\))?(.*)", re.MULTILINE)
_BRACKET_OR_COMMA = re.compile(r"[][(){},]")
# Group 1 of each is the name that is defined. A function that is not static matches none, and
# neither does a line of several constants.
_FORMS = [
    re.compile(r"#define (\w+)"),
    re.compile(r"(?:INLINE|OUT_OF_LINE|static) [^=(]*?(\w+)\("),
    re.compile(r"(?:static const|SIZE|enum \{) [^=]*?(\w+)(?:\[\w*\])* = (?:\{|[^,;]*;)"),
    re.compile(r"struct (\w+) \{"),
    re.compile(r"typedef .*?(\w+)(?:\[\w+\])*;$", re.DOTALL),
]


@dataclass(eq=False)
class Definition:
    """A function, type, macro or constant, or else text that defines no `name`."""

    # The comment and the blank lines ahead of it.
    lead: str
    text: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.lead}{self.text}\n" if self.text else self.lead

    def gap(self) -> "Definition":
        """Returns what is left when this is taken out: the blank line ahead of it, if any."""
        return Definition("\n" if self.lead.startswith("\n") else "", "")

    @property
    def words(self) -> frozenset[str]:
        """The identifiers that it mentions."""
        return distinct_words(self.text)


def words_in(code: str) -> list[str]:
    """Returns the identifiers and the numbers in `code`, in order, comments and strings aside."""
    return _COMMENT_OR_STRING.sub(" ", code).translate(_TO_SPACES).split()


# Kernels of one family have many definitions in common.
@functools.lru_cache(1024)
def distinct_words(code: str) -> frozenset[str]:
    """Returns the set of `words_in` some code."""
    return frozenset(words_in(code))


def split(source: str) -> list[Definition]:
    """Returns the definitions in `source`, in order."""
    definitions, lead, depth = [], "", 0
    lines: list[str] = []
    for line in map(str.strip, source.splitlines()):
        if depth and "{" not in line and "}" not in line:
            lines.append(line)
            continue
        if not lines and (not line or line.startswith("/*") or lead.rfind("/*") > lead.rfind("*/")):
            lead += line + "\n"
            if not line and lead.strip():
                # A comment that stands apart belongs to no definition.
                definitions.append(Definition(lead, ""))
                lead = "\n"
            continue
        lines.append(line)
        code = line.partition("/*")[0].rstrip()
        depth += code.count("{") - code.count("}")
        ends_statement = depth == 0 and (not line or code.endswith((";", "}")))
        if (ends_statement or lines[0].startswith("#")) and not code.endswith("\\"):
            text = "\n".join(lines)
            matches = (form.match(text) for form in _FORMS)
            definitions.append(Definition(lead, text, next((m[1] for m in matches if m), "")))
            lead, lines = "", []
    return [*definitions, Definition(lead, "\n".join(lines))]


def split_list(text: str, start: int = 0) -> tuple[list[str], int]:
    """Returns the comma-separated items from `start` up to a closing bracket, and its place."""
    items, depth, end = [], 0, len(text)
    for mark in _BRACKET_OR_COMMA.finditer(text, start):
        if mark[0] in "([{":
            depth += 1
        elif mark[0] != "," and depth:
            depth -= 1
        elif mark[0] != ",":
            end = mark.start()
            break
        elif not depth:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*items, text[start:end].strip()], end


def macros_in(source: str) -> dict[str, set[str]]:
    """Returns, for each macro in `source`, the names in its body other than its parameters."""
    macros: dict[str, set[str]] = {}
    for name, parameters, body in _MACRO.findall(source.replace("\\\n", " ")):
        macros.setdefault(name, set()).update(set(words_in(body)).difference(words_in(parameters)))
    return macros


@functools.cache
def runtime_macros(folder: str) -> dict[str, set[str]]:
    """Returns `macros_in` the headers of a folder of `runtime/`. They may use a kernel's names."""
    headers = (resource_folder("runtime") / folder).glob("*.h")
    return macros_in("\n".join(path.read_text("utf-8") for path in headers))
