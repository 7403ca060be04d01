"""A compiled plan as HTML: a page of its own, or a fragment for a notebook."""

import functools
import importlib.util
import os
import secrets
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from sketch.errors import SketchError, ValidationError
from sketch.inspection.explain import Kernel, format_bytes
from sketch.inspection.profile import Profile
from sketch.resources import resource_folder
from sketch.saving import save_files
from sketch.tensor_info import printable

_INSTALL = "pip install 'workload-sketch[report]'"
# Past these, a drawing takes long and tells nothing, and a notebook's file grows unwieldy.
_MOST_DRAWN_KERNELS = 900
_MOST_DRAWN_OPS = 12
_MOST_NOTEBOOK_SOURCE = 100_000


class WorkloadView(NamedTuple):
    # Of either target: it has `inputs`, `outputs` and `arena_bytes`.
    program: Any
    # Where it runs, in words.
    setting: str
    kernels: tuple[Kernel, ...]
    profile: Profile | None


def write_page(view: WorkloadView, path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValidationError(f"report: {path!r} is not a path; pass a str or a Path")
    text, file = page(view), Path(path)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        save_files({file: text.encode()})
    except (OSError, ValueError) as error:
        raise SketchError(
            f"report: cannot write {file} ({error}); name a file in a folder that can be written"
        ) from error
    return file


def page(view: WorkloadView) -> str:
    if missing := [name for name in ("pygraphviz", "pygments") if not _is_installed(name)]:
        raise SketchError(f"report: needs {' and '.join(missing)}; run {_INSTALL}")
    return _render("page.html.j2", **_values(view, "plan"), with_source=True)


def fragment(view: WorkloadView) -> str:
    """Without the `report` extra, it has no graph and its C is plain."""
    is_small = sum(len(kernel.source) for kernel in view.kernels) <= _MOST_NOTEBOOK_SOURCE
    # A notebook may show several workloads, or one several times, and ids must not repeat.
    return _render("plan.html.j2", **_values(view, secrets.token_hex(4)), with_source=is_small)


def _is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _values(view: WorkloadView, prefix: str) -> dict[str, Any]:
    kernels = view.kernels
    can_draw = _is_installed("pygraphviz")
    drawing = _drawing(view, prefix) if can_draw and len(kernels) <= _MOST_DRAWN_KERNELS else None
    first_with_source: dict[tuple[str, ...], int] = {}
    for number, kernel in enumerate(kernels, 1):
        first_with_source.setdefault(kernel._code, number)
    return {
        "view": view,
        "prefix": prefix,
        "drawing": drawing,
        "install": None if can_draw else _INSTALL,
        "moved": sum(kernel.bytes_moved * kernel.runs for kernel in kernels),
        "unfused": sum(kernel.bytes_unfused * kernel.runs for kernel in kernels),
        "first_with_source": first_with_source,
    }


def _edges(view: WorkloadView) -> list[tuple[str, str, str]]:
    """Each one's source, destination and label."""
    edges = []
    # A concatenation's buffer has several writers.
    writers: dict[tuple[str, int], list[str]] = defaultdict(list)
    for number in range(len(view.program.inputs)):
        writers["input", number].append(f"input{number}")
    for number, kernel in enumerate(view.kernels, 1):
        name = f"kernel{number}"
        for flow in kernel._reads:
            tensor = "" if flow.space == "input" else flow.tensor
            edges += [(writer, name, tensor) for writer in writers[flow.space, flow.number]]
        for flow in kernel._writes:
            writers[flow.space, flow.number].append(name)
            if flow.space == "output":
                edges.append((name, f"output{flow.number}", ""))
    return edges


def _drawing(view: WorkloadView, prefix: str) -> Markup:
    import pygraphviz  # type: ignore[import-untyped, unused-ignore]

    dot = _render(
        "graph.dot.j2", view=view, prefix=prefix, edges=_edges(view), most_ops=_MOST_DRAWN_OPS
    )
    svg = pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot").decode()
    return Markup(svg[svg.index("<svg") :])


def _label(text: str) -> str:
    """Graphviz gives a backslash a meaning of its own, even in an HTML label."""
    shown = printable(text if len(text) <= 48 else f"{text[:47]}…")
    return shown.replace("\\", "\\\\") if shown.strip() else "\N{NO-BREAK SPACE}"


def _highlighted(source: str) -> str:
    if not _is_installed("pygments"):
        return source
    import pygments  # type: ignore[import-untyped, unused-ignore]
    from pygments.formatters import HtmlFormatter  # type: ignore[import-untyped, unused-ignore]
    from pygments.lexers import CLexer  # type: ignore[import-untyped, unused-ignore]

    return Markup(pygments.highlight(source, CLexer(), HtmlFormatter(nowrap=True)))


def _facts(kernel: Kernel) -> list[list[str]]:
    """The lines that `explain` prints, unwrapped, as pairs of label and text."""
    facts: list[list[str]] = []
    for line in kernel._description:
        if line.startswith(" " * 4):
            facts[-1][1] += f" {line.strip()}"
        else:
            facts.append([part.strip() for part in line.split(":", 1)])
    return facts


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(resource_folder("templates") / "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": format_bytes,
        "duration": _duration,
        "facts": _facts,
        "highlighted": _highlighted,
        "label": _label,
        "lines": textwrap.wrap,
        "printable": printable,
    }
    return environment


def _render(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)
