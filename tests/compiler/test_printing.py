"""The values of the compiler print, and what they print is true."""

import ast
import pickle
import re
import runpy
import subprocess

import numpy as np
import pytest
from scipy import ndimage as scipys

import sketch as sk
from sketch import ndimage
from sketch.control.routines import is_straight, routine_of
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.inspection.facts import repeats_in
from sketch.opencl.planning import make_plan as make_opencl_plan
from sketch.recording import graph_of
from sketch.resources import resource_folder
from tests.compiler import primitives
from tests.compiler.listings import run_listings
from tests.fuzz.generate import random_graph

PLANE = sk.TensorInfo((256, 256), "float64")


def heat(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def update_and_norm(x):
    y = x - 0.5 * x[::-1]
    return y, (y * y).sum()


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype("float32")


def plan_of(function, x, layout=None):
    traced = sk.jit(function, layout=layout, target="avx2").workload(x)
    assert traced.kernels
    (plan,) = traced._compilation.plans
    return plan


CROSS = scipys.generate_binary_structure(2, 1)
# Each runs on NumPy's arrays too, which gives the answer.
PROGRAMS = {
    "precedence": lambda x: (x - (x[::-1] - 2)) / (3 * -x) ** 2 - -1.5 + (x > 0) * (x % 2),
    "softmax": softmax,
    "shared pass": update_and_norm,
    "heat": lambda x: heat(x, 2),
    "transposed": lambda x: x.T[3:, ::2] * x.reshape(24, 20)[3:, ::2],
    "flattened": lambda x: x.T.reshape(-1)[5:100] + 1,
    "argmax": lambda x: (x * 2).argmax(1),
    "cumsum": lambda x: np.cumsum(np.abs(x), axis=0),
    "sort": lambda x: np.sort(x[:, :7], axis=1),
    "median": lambda x: np.median(x[:5], axis=0),
    "matmul": lambda x: x @ x.T,
    "take": lambda x: x[[3, 0, 0, 7]] + x[1],
    "gather": lambda x: np.take_along_axis(x, (x > 0).astype("int64"), 1),
    "join": lambda x: np.concatenate([x * 2, -x[:3]]),
    "roll": lambda x: np.roll(x, 1, 0) - np.roll(x, -2, 1),
    "gaussian": lambda x: (
        scipys.gaussian_filter(x, 1) - scipys.uniform_filter(x, 3, mode="nearest")
    ),
    "sobel": lambda x: scipys.sobel(x, mode="mirror"),
    "footprint": lambda x: scipys.maximum_filter(x, footprint=CROSS, mode="constant", cval=0.5),
    "correlate": lambda x: scipys.correlate(x, CROSS * np.arange(9.0).reshape(3, 3), mode="wrap"),
    "rank": lambda x: scipys.median_filter(x, 3),
}
# Their answers are the kernels' own, which other tests hold to their references.
IMAGE_OPS = {
    "max pool": sk.Pool2d("max", 3, stride=2, pad=1, dilation=2),
    "padded mean": sk.Pool2d("avg", 3, stride=2, pad=1, exclude_padding=False, rounding="ceil"),
    "adaptive": sk.AdaptivePool2d("avg", output_size=(3, 4)),
    "grouped": lambda x: sk.Conv2d(stride=2, pad=1, groups=2)(x, noise(6, 2, 3, 3)),
    "transposed": lambda x: sk.ConvTranspose2d(stride=2, pad=1)(x, noise(4, 2, 3, 3)),
    "cubic": lambda x: sk.resize(x, size=(5, 13), mode="cubic"),
    "rotation": lambda x: sk.ndimage.rotate(x, 20, (2, 3), order=1, cval=3),
    "shift": lambda x: sk.ndimage.shift(x, (0, 0, 0.3, -2.6), order=1, mode="grid-constant"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_printed_loops_compute_what_the_program_does(name):
    x, function = noise(20, 24), PROGRAMS[name]
    expected = function(x)
    outputs = run_listings(plan_of(function, x), [x])
    for index, each in enumerate(expected if isinstance(expected, tuple) else [expected]):
        np.testing.assert_allclose(outputs[index], each, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", IMAGE_OPS)
def test_the_printed_loops_compute_what_an_image_op_does(name):
    s, x = sk.WorkloadSketch(), noise(1, 4, 8, 10)
    s.output(sk.relu(IMAGE_OPS[name](s.input(x.shape, x.dtype, "NCHW") * 2)))
    outputs = run_listings(make_plan(graph_of(s), TARGETS["avx2"]), [x])
    np.testing.assert_allclose(outputs[0], s.compile()(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [*primitives.SMALL, *primitives.ONLY_FOR_CPUS])
def test_the_printed_loops_compute_what_a_primitive_means(name):
    case = (primitives.SMALL | primitives.ONLY_FOR_CPUS)[name]
    outputs = run_listings(make_opencl_plan(case.graph), case.arrays)
    case.check([outputs[index] for index in sorted(outputs)])


@pytest.mark.parametrize("seed", range(0, 200, 20))
def test_random_graphs_and_their_plans_print(seed):
    for each in range(seed, seed + 20):
        drawn = random_graph(each)
        graph = graph_of(drawn.replay(drawn.outputs))
        assert str(graph).splitlines()[-1].startswith("return ")
        if not is_straight(graph):
            assert "compute" in str(routine_of(graph))
            continue
        for plan in make_plan(graph, TARGETS["avx2"]), make_opencl_plan(graph):
            for kernel in plan.kernels:
                assert ast.parse(str(kernel)).body, each


def test_a_graph_a_stage_and_a_formula_print_in_a_few_lines():
    s = sk.WorkloadSketch()
    s.output((s.input((4, 6), "float32", name="x") * 2).sum(axis=1, keepdims=True) + 1)
    assert str(graph_of(s)).splitlines() == [
        "x: float32[4, 6] = input 0",
        "multiply: float32[4, 6] = multiply(x, 2)",
        "sum: float32[4, 1] = Reduce(multiply, combine=sum, axes=(1,))",
        "add: float32[4, 1] = add(sum, 1)",
        "return add",
    ]
    ((stage,),) = (kernel.stages for kernel in make_plan(graph_of(s), TARGETS["avx2"]).kernels)
    assert str(stage).splitlines() == [
        "for i in range(4):",
        "    sum_value = sum(input0[i, p] * 2 for p in range(6))",
        "    output0[i, 0] = sum_value + 1",
    ]
    assert str(stage.epilogue) == "for i in range(4):\n    result0 = anchor0 + 1"


@pytest.mark.parametrize("target", ["avx2", "opencl"])
def test_detail_shows_the_program_after_each_pass(target):
    function = sk.jit(heat, target=target)
    text = function.explain(PLANE, 100, detail=True)
    passes = ["recording", "hoisting", "lowering loops", "simplify", "partition", "planning"]
    places = [text.index(f"== after {name}") for name in passes]
    assert places == sorted(places)
    assert "for turn0 in range(100):" in text and "swap pointer0 and pointer1" in text
    assert function.workload(PLANE, 100).explain() in text


def test_a_function_keeps_its_own_keyword_named_detail():
    function = sk.jit(lambda x, detail=False: np.exp(x) if detail else -x)
    text = function.explain(PLANE, detail=True)
    assert "exp" in text and "== after" not in text


def test_explain_names_whole_arrays_and_a_loops_ops_once():
    text = sk.jit(heat).workload(PLANE, 10).explain()
    assert "reads:  float64[256, 256] u\n" in text
    assert "10 times [" in text and text.count("multiply, assign") == 1
    assert "part of float64[256, 256] x" in sk.jit(lambda x: x[3] + 1).workload(PLANE).explain()


def test_explain_keeps_the_stages_of_a_kernel_apart():
    lines = sk.jit(softmax).workload(PLANE).explain().splitlines()
    assert [line for line in lines if "stage" in line] == [f"  stage {n} of 3:" for n in (1, 2, 3)]


def test_explain_gives_repeated_kernels_once():
    s = sk.WorkloadSketch()
    x = s.input((64, 64), "float32")
    for _ in range(100):
        x = np.cumsum(np.cumsum(x, 0), 1)
    s.output(x)
    text = s.compile(target="neon").explain()
    assert text.startswith("200 kernels") and text.count("\n") < 60
    assert "more times, on other arrays" in text


def test_runs_cover_a_sequence():
    assert list(repeats_in("xababababc", 3)) == [(0, 1, 1), (1, 2, 4), (9, 1, 1)]
    assert list(repeats_in("aab", 3)) == [(0, 1, 1), (1, 1, 1), (2, 1, 1)]


@pytest.mark.parametrize("target", ["avx2", "opencl"])
def test_a_kernel_opens_with_its_source_lines_settings_and_loops(target):
    def blurred(photo):
        return ndimage.gaussian_filter(photo, 1.5) * 3

    run = sk.jit(blurred, target=target).workload(PLANE)
    heading = run.kernels[0].source.partition("*/")[0]
    assert f"test_printing.py:{blurred.__code__.co_firstlineno + 1}  return ndimage.g" in heading
    assert "gaussian_filter(sigma 1.5, reflect)" in heading
    assert "photo[symmetric(i + u - 6, 256), j]" in heading
    assert heading in run.source and '#include "workload' not in run.source


@pytest.mark.parametrize("target", [None, "opencl"])
def test_a_heading_says_what_the_c_calls_each_array(target):
    def swing(angle, speed):
        for _ in range(60):
            speed = speed - 0.1 * np.sin(angle)
            angle = angle + 0.1 * speed
        return angle, speed

    (kernel,) = sk.jit(swing, target=target).workload(PLANE, PLANE).kernels
    heading, _, code = kernel.source.partition("*/")
    members = dict(re.findall(r"(\w+) is (a->\w+)", heading))
    assert members.keys() == {"angle", "speed", "next_angle", "next_speed"}
    assert members["angle"] == "a->sin_input" and "sin(angle[i, j])" in heading
    assert all(member in code for member in members.values())


def test_what_scipy_needs_checked_is_one_named_op():
    run = sk.jit(lambda x: scipys.median_filter(x, 3)).workload(PLANE)
    assert {op for each in run.kernels for op in each.ops} == {"check_for_scipy", "median_filter"}


def test_a_reason_counts_the_passes_that_read_a_result_and_names_them():
    first, _ = sk.jit(lambda a: sk.softmax(a @ a)).workload(PLANE).kernels
    assert first.reason == "its results are read in 3 separate passes, by softmax"


def test_source_lines_stay_out_of_the_compiled_text_and_of_pickles():
    run = sk.jit(lambda x: x * 2 + 1).workload(PLANE)
    moved = sk.jit(lambda y: y * 2 + 1).workload(PLANE)
    assert run.program.steps[0].code.source == moved.program.steps[0].code.source
    assert "lambda x" in run.source and b"test_printing" not in pickle.dumps(run)


def test_users_text_stays_a_comment(tmp_path):
    script = tmp_path / "odd*" / "*name??(.py"
    script.parent.mkdir()
    script.write_text("def f(x):\n    return x + 1  # */ #error /* ??/ \u202e \\\n")
    run = sk.jit(runpy.run_path(str(script))["f"], target="generic").workload(PLANE)
    assert "#error" in run.source
    exported = next((run.export_c(tmp_path / "out") / "workload_kernels").glob("*.c"))
    assert "#error" in exported.read_text()
    command = ["cc", "-Wall", "-Werror", "-trigraphs", "-E", f"-I{resource_folder('runtime')}", "-"]
    result = subprocess.run(command, input=run.source, text=True, capture_output=True)
    assert result.returncode == 0 and "#error" not in result.stdout, result.stderr
