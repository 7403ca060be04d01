"""Generated C names its values after the user's ops, and holds nothing unused or repeated."""

import re
from collections import Counter

import numpy as np
import pytest

from sketch.cpu.emit.kernel import generate_kernel
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.cpu.schedule.tuning import Schedule
from sketch.emit.definitions import runtime_macros
from sketch.emit.formatting import format_c
from sketch.emit.holes import RESERVED
from sketch.emit.pruning import pruned
from sketch.ir.scalars import SCALARS
from sketch.ops.base import OPS
from sketch.recording import graph_of
from tests.compiler.cases import CASES
from tests.ops.support import normal, record


def code_of(sketch, dynamic=False):
    """The C of the first kernel, less its comments."""
    target = TARGETS["avx512"]
    kernel = make_plan(graph_of(sketch), target, True, dynamic).kernels[0]
    source = generate_kernel(kernel, target, 2, Schedule(), dynamic).code.source
    return re.sub(r"(?s)/\*.*?\*/", "", source)


def values_of(function, array):
    code = code_of(record(lambda x: [function(x)], array))
    return re.findall(r"const \w+v (\w+) =", code)


def test_values_are_named_after_ops():
    names = values_of(lambda x: np.clip(np.tanh(x * 2) * x, 0, 6), normal((5, 70)))
    assert names == ["input", "multiply", "tanh", "multiply_2", "clip_maximum", "clip"]


def test_a_promoted_operand_is_named_after_what_it_was():
    assert "input_as_f64" in values_of(lambda x: x * 0.5, np.ones((5, 70), "int32"))


def test_an_index_is_not_named_like_the_result_of_its_op():
    names = values_of(lambda x: x[0][x % 37], np.ones((9, 37), "uint8"))
    assert names == ["input", "remainder", "gather_index", "picked"]


def test_no_value_hides_a_name_that_a_macro_needs():
    names = {op.rpartition(".")[2].lower() for op in OPS} | set(SCALARS)
    for folder in ("", "opencl"):
        for macro, words in runtime_macros(folder).items():
            # Those define functions, and are never in a hole.
            if "INLINE" not in words and not macro.startswith(("DEFINE_", "USE_")):
                assert words & names <= RESERVED, macro


def test_stages_are_named_after_their_ops_and_share_their_helpers():
    code = code_of(CASES["three pools"].sketch())
    assert all(f"pool2d_{number}_compute(" in code for number in (1, 2, 3))
    assert code.count("return maximum_f32(x, y);") == code.count("int64_t outer, y;") == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_all_that_is_defined_is_used(name, dynamic):
    code = code_of(CASES[name].sketch(), dynamic)
    counts = Counter(re.findall(r"\w+", code.partition('#include "kernel.h"')[2]))
    defined = re.findall(r"^(?:INLINE|OUT_OF_LINE|static) [^=(]*?(\w+)\(", code, re.MULTILINE)
    defined += re.findall(r"^(?:#define|struct) (\w+)", code, re.MULTILINE)
    defined += re.findall(r"\b([A-Z]\w+) = ", code)
    if dynamic:
        defined += re.findall(r"(\w+)[,;]", code.partition("struct sizes {")[2].partition("}")[0])
    # The headers use these.
    theirs = ("LANE_BITS", "REAL", "EXACT", "PIXEL_BYTES", "VECTORS", "_inverse")
    assert not [each for each in defined if counts[each] < 2 and not each.endswith(theirs)]


def tidy(source, **options):
    return " ".join(format_c(pruned(source, **options)).split())


def test_pruning_keeps_what_a_macro_reaches():
    source = """
        #define SETTING 1
        #include "some.h"
        SIZE A = 1; /* one */
        SIZE B = 2; /* two */
        #define TWICE (2 * B * a->n)
        /* Unused. */
        INLINE int unused(int x) { return A; }
        INLINE int used(const struct arrays *a, int spare) { return TWICE; }
        void entry(const struct arrays *a) { used(a, 0); }
    """
    assert tidy(source) == (
        '#define SETTING 1 #include "some.h" SIZE B = 2; /* two */ #define TWICE (2 * B * a->n) '
        "INLINE int used(const struct arrays *a) { return TWICE; } "
        "void entry(const struct arrays *a) { used(a); }"
    )


@pytest.mark.parametrize("argument", ["x++", "check(x)", "CHECK(x)"])
def test_pruning_keeps_an_argument_that_may_have_a_side_effect(argument):
    source = f"INLINE void f(int spare) {{ }}\nvoid entry(int x) {{ f({argument}); }}"
    assert tidy(source) == source.replace("\n", " ")


def test_pruning_keeps_the_parameters_of_a_function_that_a_macro_is_handed():
    source = "INLINE void f(int spare) { }\nvoid entry(int x) { f(x); APPLY(f, x); }"
    assert tidy(source) == source.replace("\n", " ")


def test_helpers_that_read_alike_but_call_different_ones_stay_apart():
    source = "".join(
        f"INLINE int {scope}leaf(void) {{ return {value}; }}\n"
        f"INLINE int {scope}top(void) {{ return {scope}leaf(); }}\n"
        for scope, value in [("a_1_", 1), ("b_2_", 2), ("c_3_", 1)]
    )
    source += "int entry(void) { return a_1_top() + b_2_top() + c_3_top(); }"
    text = tidy(source, scopes=["a_1_", "b_2_", "c_3_"])
    assert text.endswith("return shared_top() + b_2_top() + shared_top(); }")
    assert text.count("INLINE") == 4
