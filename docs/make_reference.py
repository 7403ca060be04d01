"""Writes docs/reference.md from the docstrings: `python -m docs.make_reference`.

Signatures leave out annotations, which print differently from one Python or NumPy to the next.
"""

import dataclasses
import inspect
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import sketch as sk
from sketch.imaging.functions import __all__ as WITH_KERNELS
from sketch.inspection.explain import Kernel
from sketch.inspection.profile import KernelProfile, Profile
from sketch.onnx.loaded import LoadedModel
from sketch.ops.base import Op
from sketch.protocols import TRANSLATIONS
from sketch.tracing import JitFunction

PAGE = Path(__file__).with_name("reference.md")
HEADING = """# Reference

Every public name, with its signature and docstring. `python -m docs.make_reference` writes this
page, so change the docstrings and not the page."""
OPS_INTRODUCTION = """\
These are in `sketch` too, and work under `jit` or on the tensors of a sketch. A capitalised op is
built from its attributes and then called, as in `Pool2d("max", 2)(x)`. Where an op has an `out`
parameter, it must be None. [Ops](ops.md) has the rules and limits."""

# Classes whose instances come from the package, so that their constructors are not shown.
RETURNED = [
    *(JitFunction, sk.Status, sk.Tensor, sk.Workload, Kernel, Profile, KernelProfile),
    *(LoadedModel, sk.onnx.backend.PreparedModel),
]
# Members that have no underscore only because other modules of the package use them.
INTERNAL = {
    JitFunction: {"trace_of"},
    sk.Workload: {"time_steps"},
    LoadedModel: {"by_name", "check", "imported", "outline", "weight_files", "workload_at"},
}


class Entry(NamedTuple):
    """A public name. Its docstring is empty if it has none of its own."""

    name: str
    signature: str
    docstring: str
    members: tuple["Entry", ...] = ()


def parameters_of(function, skipped=0):
    parameters = list(inspect.signature(function).parameters.values())[skipped:]
    # A `**unknown` is there only to refuse keywords with a helpful message.
    shown = [each.replace(annotation=each.empty) for each in parameters if each.name != "unknown"]
    return str(inspect.Signature(shown))


def docstring_of(value):
    text = inspect.cleandoc(value.__doc__ or "")
    # `dataclass` makes one up from the fields where there is none.
    return "" if isinstance(value, type) and text.startswith(f"{value.__name__}(") else text


def member_entry(owner, name):
    member = inspect.getattr_static(owner, name)
    signature = ""
    if inspect.isfunction(function := member):
        if owner is sk.Tensor:
            # Its methods pass their arguments on to a function, or to that one's translation.
            function = inspect.getclosurevars(member).nonlocals["function"]
            function = TRANSLATIONS.get(function, function)
        signature = parameters_of(function, skipped=1)
    return Entry(name, signature, docstring_of(member))


def members_of(owner):
    """Returns the methods and properties of a class. Its own docstring describes its fields."""
    hidden = INTERNAL.get(owner, set())
    if dataclasses.is_dataclass(owner):
        hidden = hidden | {field.name for field in dataclasses.fields(owner)}
    names = [name for name in dir(owner) if name[0] != "_" and name not in hidden]
    if "__call__" in dir(owner) and owner is not JitFunction:
        names.insert(0, "__call__")
    return tuple(member_entry(owner, name) for name in names)


def entry_of(name, value):
    docstring = docstring_of(value)
    if not isinstance(value, type) or issubclass(value, Op):
        return Entry(name, parameters_of(value), docstring)
    if issubclass(value, Exception):
        bases = ", ".join(base.__name__ for base in value.__bases__)
        return Entry(name, f"({bases})", docstring)
    signature = "" if value in RETURNED else parameters_of(value)
    return Entry(name, signature, docstring, members_of(value))


def entries_of(module, names, *classes):
    named = [(name, getattr(module, name)) for name in names]
    return [entry_of(*pair) for pair in named + [(each.__name__, each) for each in classes]]


def sections():
    """Returns the title, the introduction and the entries of each section."""
    first = ["WorkloadSketch", "Tensor", "TensorInfo", "Status", "is_supported_op", "Workload"]
    # `from_onnx` is shown with the rest of `sketch.onnx`.
    rest = sorted({*sk.__all__} - {"jit", *first, *sk.ops.__all__, *sk.onnx.__all__})
    core = entries_of(sk, ["jit"], JitFunction)
    core += entries_of(sk, first, Kernel, Profile, KernelProfile) + entries_of(sk, rest)
    backend = sk.onnx.backend
    functions = ["prepare", "run_node", "supports_device", "is_compatible"]
    modules = {
        sk.ndimage: entries_of(sk.ndimage, WITH_KERNELS),
        sk.onnx: entries_of(sk.onnx, sk.onnx.__all__, LoadedModel),
        backend: entries_of(backend, functions, backend.PreparedModel),
        sk.dask: entries_of(sk.dask, sk.dask.__all__),
    }
    return [
        ("`sketch`", docstring_of(sk), core),
        ("Ops", OPS_INTRODUCTION, entries_of(sk, sorted(sk.ops.__all__))),
        *((f"`{each.__name__}`", docstring_of(each), found) for each, found in modules.items()),
    ]


def undocumented():
    """Returns the public names that have no docstring."""
    names = set()
    for _, _, entries in sections():
        for entry in entries:
            if not entry.docstring:
                names.add(entry.name)
            names |= {f"{entry.name}.{each.name}" for each in entry.members if not each.docstring}
    return names


def as_markdown(docstring):
    """Returns a docstring with its examples in fences and its `name: meaning` lines as a list."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        elif re.match(r"\w+: ", paragraph):
            paragraph = re.sub(r"(?m)^(\w+): ", r"- `\1`: ", paragraph)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def as_item(entry):
    text = re.sub(r"\n(?=.)", "\n  ", as_markdown(entry.docstring))
    return f"- **`{entry.name}{entry.signature}`** {text}".rstrip()


def as_subsection(entries):
    """Returns one subsection for entries that differ only in name, such as the three pools."""
    first, names = entries[0], [entry.name for entry in entries]
    parts = [f"### {', '.join(f'`{name}`' for name in names)}"]
    if first.signature:
        parts.append(f"`{', '.join(names)}{first.signature}`")
    parts += [as_markdown(first.docstring), "\n".join(map(as_item, first.members))]
    return "\n\n".join(filter(None, parts))


def page():
    """Returns the page. In each section, names with a one-line docstring come as a list."""
    parts = [HEADING]
    for title, introduction, entries in sections():
        long = [entry for entry in entries if entry.members or "\n" in entry.docstring]
        short = "\n".join(as_item(entry) for entry in entries if entry not in long)
        parts += [f"## {title}", as_markdown(introduction)]
        for _, alike in itertools.groupby(long, key=lambda entry: entry[1:]):
            parts.append(as_subsection(list(alike)))
        if short:
            parts += ["### Other names", short] if long else [short]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
