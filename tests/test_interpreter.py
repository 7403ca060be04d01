"""The interpreter has a meaning for everything, and agrees with the tests of the vector code."""

import ast
import dataclasses
import inspect
import typing

import numpy as np

from sketch.ir import graph
from sketch.ir.scalars import SCALARS
from tests import interpreter
from tests.simd.cases import all_cases


def test_every_primitive_has_a_meaning():
    kinds = set(typing.get_args(graph.Primitive))
    kinds |= {special for kind in kinds for special in kind.__subclasses__()}
    assert set(interpreter.PRIMITIVES) == kinds


def test_every_scalar_function_has_a_meaning():
    names = [*interpreter.FUNCTIONS, *interpreter.CASTS, *interpreter.CHECKS]
    assert sorted(names) == sorted(SCALARS)


def test_it_takes_only_the_primitives_from_the_product():
    nodes = list(ast.walk(ast.parse(inspect.getsource(interpreter))))
    imports = [ast.unparse(x) for x in nodes if isinstance(x, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "sketch" in line] == ["from sketch.ir import graph"]
    used = {
        x.attr for x in nodes if isinstance(x, ast.Attribute) and ast.unparse(x.value) == "graph"
    }
    assert all(dataclasses.is_dataclass(getattr(graph, name)) for name in used)


def test_exact_functions_give_what_is_asked_of_the_vector_code():
    for case in all_cases():
        if not case.ulp and case.function not in interpreter.TRANSCENDENTAL.split():
            operands, shape = list(map(np.asarray, case.inputs)), case.expected.shape
            found = interpreter.compute(graph.Map(case.function), operands, shape, case.dtype)
            assert not case.fault(found)
