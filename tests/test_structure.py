"""Imports run one way, inside functions and for types too. Calls and templates stay small."""

import ast
import collections
import graphlib
import re

import pytest

from tests.scripts import REPOSITORY

# A part of `sketch` may import itself and the parts on earlier rows.
ORDER = [
    {"errors", "locks", "mapped", "resources", "saving", "spellings", "symbolic", "version"},
    {"tensor_info"},
    {"ir"},
    {"ops"},
    {"plan"},
    {"emit", "control"},
    {"cpu"},
    {"native"},
    {"tuning"},
    {"opencl", "inspection", "shipping"},
    {"workload", "protocols"},
    {"targets"},
    {"tensor"},
    {"numpy_api", "description"},
    {"recording"},
    {"pickling", "imaging", "loops"},
    {"ndimage"},
    {"tracing", "onnx"},
    {"dask", "cli"},
    {"__init__", "__main__"},
]
ROWS = {part: row for row, parts in enumerate(ORDER) for part in parts}
TARGET_PARTS = {"cpu", "native", "opencl"}
MOST_KEYWORDS = 12
MOST_TEMPLATE_LINES = 200


def module_name(path):
    return ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__")


TREES = {
    module_name(path): ast.parse(path.read_text("utf-8"))
    for path in sorted(REPOSITORY.glob("sketch/**/*.py"))
}


def imports_of(tree):
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"line {node.lineno} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names.update(name if name in TREES else node.module for name in inner)
    return {name for name in names if name.partition(".")[0] == "sketch"}


IMPORTS = {module: imports_of(tree) for module, tree in TREES.items()}
EDGES = [(module, imported) for module in IMPORTS for imported in sorted(IMPORTS[module])]


def part_of(module):
    return f"{module}.__init__".split(".")[1]


def test_every_form_of_import_is_seen():
    source = """
import numpy, sketch.errors
from sketch import ops, Tensor
if TYPE_CHECKING:
    from sketch.ir.graph import Node
def late():
    from sketch.native import host
"""
    seen = {"sketch", "sketch.errors", "sketch.ops", "sketch.ir.graph", "sketch.native.host"}
    assert imports_of(ast.parse(source)) == seen


def test_every_part_has_its_row():
    assert set(map(part_of, TREES)) == set(ROWS)


def test_imports_run_only_up_the_order():
    wrong = [
        f"{module} imports {imported}"
        for module, imported in EDGES
        if part_of(module) != part_of(imported) and ROWS[part_of(imported)] >= ROWS[part_of(module)]
    ]
    assert not wrong


def test_there_is_no_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_no_module_imports_a_package_that_it_lies_in():
    assert not [(module, package) for module, package in EDGES if module.startswith(f"{package}.")]


@pytest.mark.parametrize("part", ["ir", "ops", "plan", "control", "emit"])
def test_what_comes_before_a_target_imports_none(part):
    imported = {part_of(other) for module, other in EDGES if part_of(module) == part}
    assert not imported & TARGET_PARTS


def test_no_two_classes_have_one_name():
    classes = (x for tree in TREES.values() for x in ast.walk(tree) if isinstance(x, ast.ClassDef))
    counts = collections.Counter(each.name.lstrip("_") for each in classes)
    assert not [name for name, count in counts.items() if count > 1]


def test_no_call_passes_a_heap_of_keywords():
    heaps = [
        f"{module}, line {node.lineno}: {len(node.keywords)} keywords"
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and len(node.keywords) > MOST_KEYWORDS
    ]
    assert not heaps


def test_kernel_templates_are_short():
    templates = REPOSITORY / "templates"
    lengths = {
        path.relative_to(templates).as_posix(): len(path.read_text("utf-8").splitlines())
        for path in templates.rglob("*.c.j2")
        if not path.is_relative_to(templates / "export")
    }
    assert lengths
    assert not {name: lines for name, lines in lengths.items() if lines > MOST_TEMPLATE_LINES}


def test_no_template_takes_a_name_of_the_headers_that_any_formula_may_bring():
    def names(pattern, paths):
        return {x for path in paths for x in re.findall(pattern, path.read_text("utf-8"))}

    stems = "math_*", "simd_*", "kernel", "gather", "checks", "bits"
    headers = [path for stem in stems for path in (REPOSITORY / "runtime").glob(f"{stem}.h")]
    defined = names(r"(?m)^(?:INLINE|OUT_OF_LINE|static)[^(=]* \*?(\w+)\(", headers)
    assert "bits_from" in defined
    assert not defined & names(r"\$(\w+)\(", (REPOSITORY / "templates").rglob("*.j2"))
