"""What needs no driver: options, plans and source."""

import pickle
import re

import numpy as np
import pytest

import sketch as sk
from benchmarks.engines.ours import record as record_row
from benchmarks.rows import all_rows
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.opencl.planning import make_plan as make_device_plan
from sketch.recording import graph_of
from tests.compiler.test_schedules import UNREADABLE
from tests.opencl.cases import CASES
from tests.ops.support import normal, record
from tests.scripts import run_python
from tests.strict import strict_jit

X = normal((2, 8, 40, 50))


def planned(function, *arrays, layout="NCHW", **options):
    return record(lambda *xs: [function(*xs)], *arrays, layout=layout).compile(
        target="opencl", **options
    )


def compiled_text(workload):
    """Returns what a driver is given, which has no heading."""
    return "\n".join(step.launch.source for step in workload.program.steps)


def pooled(x):
    return sk.minimum(sk.Pool2d("avg", 3, stride=2, pad=1)(sk.relu(x)) * 0.5, 6)


def test_source_needs_no_pyopencl_and_a_call_says_how_to_get_it(tmp_path):
    script = """
import sys
sys.modules["pyopencl"] = None
import sketch as sk
s = sk.WorkloadSketch()
s.output(sk.Pool1d("max", 3, stride=1)(s.input((4, 99), "float16", "CW")))
run = s.compile(target="opencl", device="anything", threads=7)
assert "vstore_half" in run.source and "__local" in run.kernels[0].source
assert "-DGROUP=" in run.source and "for opencl" in run.explain() and run._repr_html_()
try:
    run(__import__("numpy").zeros((4, 99), "float16"))
except sk.DeviceError as error:
    print(error)
"""
    assert "pip install 'workload-sketch[opencl]'" in run_python("-c", script, folder=tmp_path)


def test_it_is_never_chosen_unless_asked_for():
    sketch = record(lambda x: [x + 1], X)
    assert sketch.compile().target != "opencl"
    assert isinstance(planned(pooled, X), sk.Workload) and planned(pooled, X).target == "opencl"
    with pytest.raises(sk.ValidationError, match="device='gpu' is for target=\"opencl\""):
        sketch.compile(device="gpu")
    with pytest.raises(sk.ValidationError, match="a PyOpenCL device or queue, or part of a name"):
        strict_jit(pooled, target="opencl", device=0)


@pytest.mark.parametrize(
    "row", [x for x in all_rows() if x.group == "fused"], ids=lambda x: x.label
)
def test_prologues_and_epilogues_fuse_as_on_the_cpu(row):
    sketch = record_row(row)
    ((kernel,), (native,)) = (
        sketch.compile(target="opencl").kernels,
        make_plan(graph_of(sketch), TARGETS["avx2"]).kernels,
    )
    assert (sorted(kernel.ops), kernel.bytes_moved) == (sorted(native.ops), native.bytes_moved)


def test_explain_tells_what_a_kernel_does_and_why_it_ends():
    story = planned(pooled, X).explain()
    for fact in (
        "before: relu",
        "anchor: Pool2d(avg 3x3",
        "after:  multiply, minimum",
        "local memory",
    ):
        assert fact in story
    assert [x.reason for x in planned(pooled, X, fuse=False).kernels] == ["fuse=False"] * 4


def test_windows_chain_through_local_memory_where_they_fit():
    small, large = (sk.Pool2d("max", size, stride=1, pad="same") for size in (3, 61))
    assert len(planned(lambda x: small(small(small(x) + 1)), X).kernels) == 1
    kernels = planned(lambda x: large(large(large(x) + 1)), normal((1, 1, 900, 900))).kernels
    assert len(kernels) > 1
    assert all("local memory" in x.reason or "halos" in x.reason for x in kernels[:-1])


def test_a_wrapped_border_ends_a_kernel_only_after_its_own_axis_has_moved():
    def blur(x):
        return sk.ndimage.gaussian_filter(x, 1, mode="wrap")

    assert len(planned(blur, X[0, 0], layout=None).kernels) == 1
    first, _ = planned(lambda x: blur(blur(x)), X[0, 0], layout=None).kernels
    assert "border" in first.reason


def test_a_costly_value_that_is_read_many_times_is_stored():
    def convolved(x):
        return sk.Conv2d(pad=1)(sk.tanh(x) ** x, normal((256, 8, 3, 3)))

    first, _ = planned(convolved, X).kernels
    assert first.ops == ("tanh", "power") and "read several times" in first.reason
    assert len(planned(lambda x: sk.Conv2d()(x * 2, normal((256, 8, 3, 3))), X).kernels) == 1


def test_the_steps_of_a_loop_share_their_source():
    def recurrence(xs, weights):
        state = xs[0]
        for step in range(1, 12):
            state = np.tanh(state @ weights + xs[step])
        return state

    steps = planned(recurrence, normal((12, 4, 32)), normal((32, 32)), layout=None).program.steps
    assert len(steps) == 11 and len({step.launch.source for step in steps}) <= 3


@pytest.mark.parametrize("name", CASES)
def test_the_source_is_fit_to_read(name):
    for kernel in CASES[name].compiled().kernels:
        code = re.sub(r"(?s)/\*.*?\*/", "", kernel.source)
        # In OpenCL C a long has 64 bits.
        for fault in UNREADABLE.keys() - {"a type whose width varies"}:
            assert not re.findall(f".*(?:{UNREADABLE[fault]}).*", code), fault


@pytest.mark.parametrize("name", CASES)
def test_every_function_macro_and_member_is_used_and_defined_once(name):
    for step in CASES[name].compiled().program.steps:
        code = re.sub(r"(?s)/\*.*?\*/", "", step.launch.source)
        defined = re.findall(
            r"(?m)^(?:INLINE .*?(\w+)\(|#define (\w+)| +.*__global .*\*(\w+);)", code
        )
        for word in map("".join, defined):
            assert len(re.findall(rf"\b{word}\b", code)) > 1, word
        functions = re.findall(r"(?ms)^INLINE [^(]*(\(.*?^\})", code)
        assert len(set(functions)) == len(functions)
        assert ("arena" in code) == bool(step.launch.placed)


def test_an_average_has_one_line_for_its_divisor_in_a_pass_named_after_the_pool():
    source = compiled_text(planned(pooled, normal((1, 12, 14, 64)), layout="NHWC"))
    assert re.findall(r"pass_(\w+)\(a\);", source) == ["relu", "pool2d"]
    (line,) = (line for line in source.splitlines() if "divisor =" in line)
    assert "count_taps(y * 2 - 1, 3, 1, 12) * count_taps(x * 2 - 1, 3, 1, 14)" in line


def test_a_filters_passes_are_named_after_it_and_their_axes():
    (kernel,) = planned(
        lambda x: sk.ndimage.gaussian_filter(x, 1) + 1, X[0, 0], layout=None
    ).kernels
    passes = re.findall(r"pass_(\w+)\(a\);", kernel.source)
    assert passes == ["input", "gaussian_filter_y", "gaussian_filter_x"]


def test_two_passes_that_load_alike_share_a_function():
    def two_borders(x):
        return sk.ndimage.laplace(x, mode="mirror") + sk.ndimage.laplace(x, mode="nearest")

    source = compiled_text(planned(two_borders, X[0, 0], layout=None))
    assert "pass_padded_2(a);" in source and "compute_padded_2" not in source


def test_tiles_that_are_never_needed_together_share_local_memory():
    pool = sk.Pool2d("max", 3, stride=1)
    source = compiled_text(planned(lambda x: pool(pool(pool(pool(x)))), X))
    assert len(re.findall(r"#define \w+_AT\(", source)) >= 4
    assert len(re.findall(r"__local f32 \w+\[", source)) == 2


def test_a_kernel_that_does_part_of_a_stage_says_so():
    (whole,) = make_device_plan(graph_of(record(lambda x: [pooled(x)], X, layout="NCHW"))).kernels
    assert len(whole.work) == 1
    huge = record(
        lambda x: [sk.Pool2d("max", 150, stride=1)(x)], normal((1, 1, 900, 900)), layout="NCHW"
    )
    parts = make_device_plan(graph_of(huge)).kernels
    assert not whole.is_part and len(parts) > 1 and all(kernel.is_part for kernel in parts)


def test_a_pickle_keeps_the_target_and_the_devices_name():
    again = pickle.loads(pickle.dumps(planned(pooled, X, device="some GPU")))
    assert (again.target, again._choice) == ("opencl", "some GPU")
    function = pickle.loads(pickle.dumps(strict_jit(pooled, target="opencl", device="some GPU")))
    assert function.compile_options["device"] == "some GPU"


@pytest.mark.parametrize("method", ["export_c", "build_extension"])
def test_export_is_refused_with_a_way_out(method, tmp_path):
    with pytest.raises(sk.ValidationError, match=r"take its OpenCL C from \.source"):
        getattr(planned(pooled, X), method)(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_source_is_the_same_in_every_process(tmp_path, monkeypatch):
    """Drivers keep built kernels by their source."""
    script = """
import numpy as np, sketch as sk
f = sk.jit(lambda x: sk.ndimage.median_filter(np.flip(x[::2]).T[None][0], 3), target="opencl")
print(f.workload(np.ones((20, 30), "f4")).source)
"""
    sources = set()
    for seed in "123":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        sources.add(run_python("-c", script, folder=tmp_path))
    assert len(sources) == 1
