"""Linear, cubic and area resizing: each path through the kernels, and what they all promise."""

import pickle
import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from sketch.cpu.emit.kernel import generate_kernel
from sketch.cpu.machine import C_FLAGS, TARGETS
from sketch.cpu.planning import make_plan
from sketch.cpu.schedule.kernel import schedule_kernel
from sketch.cpu.schedule.tuning import Schedule
from sketch.recording import graph_of
from sketch.resources import resource_folder
from tests import reference
from tests.native.shipped import make, run_main
from tests.ops import resizes
from tests.ops.resizes import Resize, check_between_guards, check_in_chunks, random_resize
from tests.ops.support import normal, record, run, run_all
from tests.simd.toolchains import NATIVE_TARGETS

CROP = "tf_crop_and_resize"


def image(shape, dtype, size, mode, **attributes):
    return Resize(shape, dtype, {"size": size, "axes": [0, 1], "mode": mode, **attributes})


def signal(shape, dtype, size, mode, **attributes):
    return Resize(shape, dtype, {"size": [size], "axes": [0], "mode": mode, **attributes})


# By the template and the method that AVX-512 takes.
PATHS = {
    "across_first shuffles": image((19, 23, 3), "uint8", (41, 50), "cubic"),
    "across_first pixels": image((5, 6, 19), "float32", (13, 11), "cubic", exclude_outside=True),
    "down_first shuffles": image((31, 90), "float32", (13, 37), "area"),
    "down_first gathers": image((9, 400), "float32", (4, 21), "cubic", antialias=True),
    "down_first pixels": image((11, 150, 3), "float32", (3, 19), "linear", antialias=True),
    "down": signal((9, 70), "float32", 17, "cubic", coordinates="align_corners"),
    "long": signal((700,), "float32", 3, "linear", antialias=True, exclude_outside=False),
}
MORE_PATHS = [
    image((40, 900, 3), "uint8", (5, 33), "linear"),
    image((3, 900), "float32", (7, 20), "cubic"),
    image((12, 40, 300), "float32", (5, 4), "cubic"),
    image((40, 1500), "float64", (90, 1700), "linear"),
    image((600, 5, 3), "uint16", (2, 9), "area"),
    image((7, 8), "int32", (20, 20), "cubic", coordinates=CROP, roi=[("6/5", "0/1")] * 2),
    signal((300, 2), "float16", 441, "cubic", scales=["14700000000001/10000000000000"]),
    Resize((20, 30), "float32", {"size": (50, 9), "axes": [0, 1], "mode": "area"}, order=(1, 0)),
    Resize((20, 30), "float32", {"size": (3, 70), "axes": [0, 1], "mode": "cubic"}, order=(1, 0)),
    Resize((20, 90, 3), "uint8", {"size": (9, 31), "axes": [0, 1], "mode": "cubic"}, widens=True),
    Resize((4, 5, 6, 7), "float32", {"size": (7, 2, 9, 3), "axes": [0, 1, 2, 3], "mode": "area"}),
]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def planned(each, target="avx512"):
    return make_plan(graph_of(resizes.recorded([each])[0]), TARGETS[target]).kernels


@pytest.mark.parametrize("name", PATHS)
def test_the_cases_keep_to_their_paths(name):
    (kernel,) = planned(PATHS[name])
    (stage,) = schedule_kernel(kernel, TARGETS["avx512"], 2, Schedule()).stages
    template, *method = name.split()
    assert stage.template == f"resampling/{template}.c.j2"
    assert not method or method == [stage.across.method]


@pytest.mark.parametrize("target", [NATIVE_TARGETS[0], *map(slow, NATIVE_TARGETS[1:])])
def test_each_path_between_guard_pages(target):
    check_between_guards(list(PATHS.values()), target=target)


@pytest.mark.slow
@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_rarer_paths_and_random_resizes(target):
    first = 20 * NATIVE_TARGETS.index(target)
    check_between_guards(
        [*MORE_PATHS, *map(random_resize, range(first, first + 20))], target=target
    )


@pytest.mark.slow
def test_threads_and_tuning_change_no_bit():
    cases = [image((300, 400, 3), "float32", size, "cubic") for size in [(450, 500), (170, 90)]]
    sketch, arrays = resizes.recorded(cases)
    expected = sketch.compile(threads=1)(*arrays)
    for options in {"threads": 5}, {"threads": 2, "tune": True}, {"fuse": False}:
        for result, wanted in zip(sketch.compile(**options)(*arrays), expected, strict=True):
            assert_array_equal(result, wanted)


@pytest.mark.parametrize(
    "each",
    [
        signal((23,), "float32", 37, "cubic"),
        *map(slow, PATHS.values()),
        *(slow(random_resize(seed)) for seed in range(8)),
    ],
)
def test_chunks_change_no_bit(each):
    check_in_chunks(each, seed=0)


def test_ops_fuse_on_both_sides():
    x, gain = PATHS["across_first shuffles"].stored(), np.float32([1, 2, 3])

    def linear_light(x):
        light = (x.astype("float32") / 255) ** 2
        return [(sk.resize(light, (8, 9), "cubic", antialias=True) * gain).transpose(2, 0, 1)]

    workload = record(linear_light, x, layout="HWC").compile()
    exact = reference.resize((x / 255) ** 2, "HWC", (8, 9), "cubic", antialias=True) * gain
    assert_allclose(workload(x), exact.transpose(2, 0, 1), atol=1e-6)
    assert len(workload.kernels) == 1
    assert "resize(antialiased cubic to 8x9, half_pixel)" in str(workload.explain())
    assert_array_equal(pickle.loads(pickle.dumps(workload))(x), workload(x))


@pytest.mark.parametrize(
    ("size", "mode"), [((23, 7), "cubic"), slow((3, 1), "linear"), slow((50, 999), "area")]
)
@pytest.mark.parametrize("dtype", ["uint8", slow("int8")])
def test_every_flat_image_stays_flat(size, mode, dtype):
    levels = np.arange(256).astype(dtype).reshape(256, 1, 1)
    x = np.broadcast_to(levels, (256, 17, 120)).copy()
    result = run(lambda x: sk.resize(x, size, mode, antialias=True), x, layout="CHW")
    assert_array_equal(result, np.broadcast_to(levels, result.shape), strict=True)


@pytest.mark.slow
def test_sixteen_bits_saturate_however_many_taps_there_are():
    x = np.full((750, 759), 65535, "uint16")
    results = run_all(lambda x: [sk.resize(x, n, "area") for n in (3, 4, 7)], x, layout="HW")
    assert min(result.min() for result in results) >= 65534


def test_integers_round_ties_to_even_and_saturate():
    def both(x):
        return [sk.resize(x, 4, "area"), sk.resize(x, 16, "cubic")]

    halved, doubled = run_all(both, np.uint8([0, 1, 1, 2, 0, 0, 255, 255]), layout="W")
    assert halved.tolist() == [0, 2, 0, 255]
    assert doubled[9:].tolist() == [0, 0, 58, 197, 255, 255, 255]


def test_a_tap_of_weight_zero_is_not_read():
    x = np.where(np.arange(40) % 2, np.nan, np.inf).astype("float32") * np.ones((40, 1), "float32")
    x[1::2] = np.nan
    result = run(lambda x: sk.resize(x, 79, "cubic", "align_corners"), x, layout="HW")
    assert (result[::4, ::4] == np.inf).all()


@pytest.mark.slow
@pytest.mark.parametrize("length", [40, 400])
def test_an_infinity_at_a_repeated_end_is_weighed_once(length):
    x = np.zeros(length, "float32")
    x[-1] = np.inf
    options = {"coordinates": "asymmetric", "antialias": True, "exclude_outside": False}
    assert run(lambda x: sk.resize(x, 1, "cubic", **options), x, layout="W") == -np.inf


@pytest.mark.parametrize("mode", ["linear", "nearest", slow("cubic")])
def test_a_long_axis_needs_no_table(mode):
    sketch = sk.WorkloadSketch()
    tracemalloc.start()
    try:
        options = {"coordinates": CROP, "roi": [(-0.25, 1)]}
        sketch.output(
            sk.resize(sketch.input(4_000_000, "float32", "W"), 4_410_000, mode, **options)
        )
        target = TARGETS["avx512"]
        (kernel,) = make_plan(graph_of(sketch), target).kernels
        generated = generate_kernel(kernel, target, 2, Schedule())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4_410_000 and generated.code.scratch_bytes < 2**20


@pytest.mark.parametrize(
    ("dtype", "rounding"),
    [("float32", "round_prefer_floor"), slow("int64", "ceil"), slow("uint64", "floor"),
     slow("bool", "round_prefer_ceil"), slow("uint8", "floor"), slow("float16", "ceil")],
)  # fmt: skip
def test_nearest_is_exact_on_a_long_axis(dtype, rounding):
    n, m = 60_001, 80_001
    x = np.random.default_rng(0).integers(0, 256, 8 * n, "uint8")
    x = x[:n] > 127 if dtype == "bool" else x.view(dtype)[:n]
    # Output i lies at 3i / 4.
    shift = {"floor": 0, "round_prefer_floor": 1, "round_prefer_ceil": 2, "ceil": 3}[rounding]
    expected = x[(3 * np.arange(m) + shift) // 4]

    def both_ways(x):
        ends = [(0, 1), (1, 0)]
        return [sk.resize(x, m, "nearest", CROP, rounding=rounding, roi=[each]) for each in ends]

    forward, backward = run_all(both_ways, x, layout="W")
    assert_array_equal(forward, expected, strict=True)
    assert_array_equal(backward, expected[::-1], strict=True)


@pytest.mark.slow
def test_positions_stay_exact_far_along_an_axis():
    n, m = 4_000_000, 4_410_000
    x = (np.arange(n) % 2).astype("float32")
    below, past = np.divmod(np.arange(m) * n, m)
    expected = np.where(below % 2, 1 - past / m, past / m)
    result = run(lambda x: sk.resize(x, m, coordinates="asymmetric"), x, layout="W")
    assert_allclose(result[:-1], expected[:-1], rtol=2e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "roi", [(1e-30, 1), (-1e-300, 1), (0.5, 1e300), (0.1234567890123, 0.9 + 1e-16)]
)
def test_fractions_too_fine_for_a_kernel(roi):
    x = normal(9, "float64")
    x[-2] = np.nan
    options = {"mode": "cubic", "coordinates": CROP, "roi": [roi], "extrapolation": -1}
    result = run(lambda x: sk.resize(x, 1001, **options), x, layout="W")
    expected = reference.resize(x, "W", 1001, **options)
    assert_allclose(result[-100:], expected[-100:], atol=1e-12)
    assert_allclose(result[:100], expected[:100], atol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "attributes", "words"),
    [
        ("bool", {}, 'not bool; use mode="nearest", or cast first'),
        ("int64", {"mode": "area"}, "integers of up to 32 bits, not int64"),
        ("uint8", {"mode": "lanczos"}, "mode='lanczos' must be one of"),
        ("uint8", {"mode": "nearest", "antialias": True}, 'use mode="area"'),
        ("uint8", {"antialias": "yes"}, "antialias='yes' must be True or False"),
        ("uint8", {"exclude_outside": 2}, "exclude_outside=2 must be True or False"),
        ("uint8", {"coefficient": -0.5}, 'left out unless mode="cubic"'),
        ("uint8", {"mode": "cubic", "coefficient": 75}, "coefficient=75 must be from -4 to 4"),
        ("uint8", {"mode": "cubic", "coefficient": np.nan}, "a finite number"),
        ("uint8", {"antialias": True, "scales": 1e-9}, "use larger scales"),
    ],
)
def test_refusals(dtype, attributes, words):
    info = sk.TensorInfo((10,), dtype, "W")
    assert words in sk.is_supported_op(sk.resize, info, 4, **attributes).reason


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("target", dict.fromkeys([*NATIVE_TARGETS, "neon"]))
def test_exported_c_is_right_and_free_of_warnings(tmp_path, target, compiler):
    command, runner, flags = compiler, [], []
    if target not in NATIVE_TARGETS:
        cross = {"gcc": "aarch64-linux-gnu-gcc", "clang": "clang --target=aarch64-linux-gnu"}
        command, runner, flags = cross[compiler], ["qemu-aarch64"], ["LDFLAGS=-static"]
    if not all(
        map(shutil.which, ["make", compiler, *runner, *["aarch64-linux-gnu-gcc"] * len(runner)])
    ):
        pytest.skip("needs make, the compiler, and for another CPU its emulator")
    cases = [*PATHS.values(), *MORE_PATHS]
    sketch, arrays = resizes.recorded(cases)
    workload = sketch.compile(target=target)
    make(workload.export_c(tmp_path, name="model"), f"CC={command}", *flags)
    inputs = dict(zip(workload.inputs, arrays, strict=True))
    results = run_main([*runner, tmp_path / "model"], tmp_path, workload, inputs)
    for each, x, result in zip(cases, arrays, results.values(), strict=True):
        each.check(x, result)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_most_taps_fit_a_small_stack_and_bounded_scratch(tmp_path):
    target = TARGETS[NATIVE_TARGETS[0]]
    for channels, size in (7, 400), (999, 400), (1, 2):
        sketch = sk.WorkloadSketch()
        x = sketch.input((25_000, 25_000, channels), "float64", "HWC")
        sketch.output(sk.resize(x, size, "cubic", antialias=True))
        for kernel in make_plan(graph_of(sketch), target).kernels:
            code = generate_kernel(kernel, target, 2, Schedule()).code
            assert code.scratch_bytes < 2**22
            (tmp_path / "kernel.c").write_text(code.source)
            flags = [*C_FLAGS, *target.flags, f"-I{resource_folder('runtime')}"]
            command = ["gcc", *flags, "-Werror=stack-usage=4096", "-c", "kernel.c"]
            subprocess.run(command, cwd=tmp_path, check=True)
