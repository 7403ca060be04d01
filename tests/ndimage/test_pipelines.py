"""How filters, borders and shifted slices become kernels."""

import dataclasses
import re
from collections import Counter

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from benchmarks.filters.rows import filter_rows
from sketch import ndimage as ndi
from sketch.cpu.emit.kernel import generate_kernel
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.cpu.schedule.pipeline import schedule_pipeline
from sketch.cpu.schedule.tuning import Schedule
from sketch.recording import graph_of
from tests.compiler.test_schedules import UNREADABLE
from tests.ndimage.support import PAD_MODES, box, disk, image, taps
from tests.strict import strict_jit

AVX512 = TARGETS["avx512"]
ROWS = {row.label: row for row in filter_rows()}


def planned(function, *infos):
    return make_plan(graph_of(strict_jit(function).trace_of((infos, {})).sketch), AVX512).kernels


def generated(function, *infos):
    return [generate_kernel(each, AVX512, 2, Schedule()).code for each in planned(function, *infos)]


def row_kernels(row, *first_lengths):
    info = sk.TensorInfo((*first_lengths, *row.shape[len(first_lengths) :]), row.dtype)
    return generated(row.program(ndi), *[info] * (1 + (row.kind == "guided")))


@pytest.mark.parametrize("label", ROWS)
def test_a_pipeline_is_one_kernel_for_any_size_in_a_few_rows(label):
    row = ROWS[label]
    (usual,), (odd,) = row_kernels(row), row_kernels(row, 77, 333)
    (huge,) = row_kernels(row, 10 * row.shape[0], 10 * row.shape[1])
    assert usual.source == odd.source == huge.source
    assert max(usual.scratch_bytes, huge.scratch_bytes) < (2_000_000 if row.is_volume else 500_000)
    code = re.sub(r"(?s)/\*.*?\*/", "", usual.source)
    for fault, pattern in UNREADABLE.items():
        assert not re.findall(f".*(?:{pattern}).*", code), fault


def test_a_window_far_larger_than_the_image_needs_memory_for_its_side_alone():
    (kernel,) = generated(
        lambda x: ndi.uniform_filter(x, 10_000), sk.TensorInfo((20, 40), "float32")
    )
    assert kernel.scratch_bytes < 100_000_000


def test_new_weights_need_no_new_kernel():
    info = sk.TensorInfo((50, 60), "float32")
    first, second = (generated(lambda x, s=s: ndi.gaussian_filter(x, s), info) for s in (1, 1.1))
    assert first[0].source == second[0].source


def test_two_sizes_of_one_kernel_in_one_workload():
    small, large = image((3, 20)), image((9, 3000))
    results = strict_jit(lambda *xs: [ndi.maximum_filter(x, 3) for x in xs])(large, small)
    for result, x in zip(results, (large, small), strict=True):
        assert_array_equal(result, taps(x, box(3, 3)).max(0))


def test_a_schedule_is_a_frozen_value_that_fits_a_screen():
    (kernel,) = planned(ROWS["harris"].program(ndi), sk.TensorInfo((99, 99), "float32"))
    schedule = schedule_pipeline(kernel, AVX512, 2, Schedule())
    with pytest.raises(dataclasses.FrozenInstanceError):
        schedule.lane_bits = 0
    assert len(str(schedule)) < 1000 and " at 0x" not in str(schedule)


def spots(x):
    flat = ndi.white_tophat(ndi.median_filter(x, 3), size=15).astype("float32")
    return np.abs(ndi.sobel(flat, 0))


def test_explain_has_each_op_once_with_real_shapes():
    x = image((100, 200), "uint8")
    workload = strict_jit(spots).workload(x)
    (kernel,) = workload.kernels
    assert kernel.ops == ("median_filter", "white_tophat", "Cast", "sobel", "abs")
    # Each op would read its operand and write its result.
    assert (kernel.bytes_moved, kernel.bytes_unfused) == (5 * x.size, (2 + 2 + 5 + 8 + 8) * x.size)
    story = " ".join(workload.explain().split())
    assert "reads: uint8[100, 200]" in story and "writes: float32[100, 200]" in story
    assert story.count("white_tophat(15x15, reflect)") == 1
    # The bytes fill whole registers, beside the floats.
    assert "minimum_u8_full" in kernel.source
    assert len(strict_jit(spots, fuse=False).workload(x).kernels) == 5


def life(cells):
    around = sum(np.roll(cells, (y, x), (0, 1)) for y in (-1, 0, 1) for x in (-1, 0, 1)) - cells
    return ((around == 3) | (around == 2) & (cells == 1)).astype("uint8")


def padded_differences(x):
    padded = np.pad(x * x, 1, "edge")
    return padded[2:, 1:-1] - padded[1:-1, :-2]


def insulated(start):
    u = start.copy()
    for _ in range(3):
        u[1:-1, 1:-1] += u[2:, 1:-1] + u[1:-1, :-2] - 2 * u[1:-1, 1:-1]
        u[0], u[:, -1] = u[1], u[:, -2]
    return u


@pytest.mark.parametrize("function", [lambda x: life(life(x % 2)), padded_differences, insulated])
def test_shifts_and_borders_are_one_kernel(function):
    x = image((45, 70), "uint8")
    assert_array_equal(strict_jit(function)(x), function(x))
    assert len(strict_jit(function).workload(x).kernels) == 1


def test_a_reader_that_is_itself_shifted_finds_its_taps_where_a_copy_ends():
    def function(x):
        difference = x - np.roll(x, -1)
        return np.pad(difference[:-2] + difference[2:], 1, "symmetric")

    x = image(3000, "uint8")
    assert_array_equal(strict_jit(function)(x), function(x))


def test_a_crop_of_a_chain_in_pieces():
    def function(ndi, x):
        return ndi.maximum_filter(ndi.minimum_filter(x, 3)[:, 700:], 3)[:, 900:]

    x = image((5, 60_000))
    assert_array_equal(strict_jit(lambda x: function(ndi, x))(x), function(scipy.ndimage, x))


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_a_pad_ahead_of_a_pool_is_its_border(kind):
    x = image((40, 50))
    function = strict_jit(lambda x: sk.Pool2d(kind, 3, stride=1)(np.pad(x, 1, "wrap")), layout="HW")
    windows = taps(x, box(3, 3), "wrap")
    assert_allclose(function(x), windows.max(0) if kind == "max" else windows.mean(0), atol=1e-6)
    assert "row by row" in function.explain(x)


@pytest.mark.parametrize(("shift", "axis"), [(3, None), ((1, -30, 5), (0, 1, 0)), (2, (0, 1))])
def test_roll(shift, axis):
    x = image((7, 40), "int16")
    assert_array_equal(strict_jit(lambda x: np.roll(x, shift, axis))(x), np.roll(x, shift, axis))


def test_a_long_roll_needs_no_table():
    x = image(200_000, "uint8")
    assert_array_equal(strict_jit(lambda x: np.roll(x, 99_000))(x), np.roll(x, 99_000))


def test_other_kernels_run_between_filters():
    def function(ndi, x):
        peaks = ndi.maximum_filter(x, 3)
        return peaks.T, ndi.minimum_filter(peaks - peaks.max(0), 3) + x[::-1], peaks.min()

    x = image((30, 40), "int32")
    for result, wanted in zip(
        strict_jit(lambda x: function(ndi, x))(x), function(scipy.ndimage, x), strict=True
    ):
        assert_array_equal(result, wanted)


def test_a_long_chain_is_cut_into_kernels_that_repeat():
    kernels = generated(
        lambda x: ndi.binary_erosion(x, iterations=200), sk.TensorInfo((99, 99), bool)
    )
    assert 3 < len(kernels) < 20 and len({each.name for each in kernels}) <= 3


def chunked(x, chunks, function):
    return sk.dask.apply(function, da.from_array(x, chunks)).compute(scheduler="synchronous")


@pytest.mark.parametrize(
    "mode",
    [pytest.param(m, marks=[pytest.mark.slow] * (m != "reflect")) for m in PAD_MODES],
)
def test_chunks_give_the_whole_arrays_bits(mode):
    @strict_jit
    def function(x):
        smooth = ndi.gaussian_filter(x, (1.5, 0.6), mode=mode, cval=2)
        return ndi.median_filter(smooth, footprint=disk(1), mode=mode, origin=(1, 0))

    x = image((23, 40))
    assert_array_equal(chunked(x, ((2, 21), (30, 1, 9)), function), function(x))


def test_dask_takes_a_filter_with_an_array_for_a_setting():
    x = image((6, 20))
    result = sk.dask.apply(ndi.median_filter, da.from_array(x, (3, 20)), footprint=disk(1))
    assert_array_equal(result.compute(scheduler="synchronous"), np.median(taps(x, disk(1)), 0))


@pytest.mark.slow
def test_chunks_of_many_weights_and_of_shifts():
    weights, x = image((10, 9), "float64", 1), image((30, 44))
    for function in (lambda x: ndi.correlate(ndi.uniform_filter(x, 21), weights), insulated):
        assert_array_equal(chunked(x, ((13, 17), (3, 41)), function), strict_jit(function)(x))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_an_image_can_be_masked_by_its_own_cleaned_threshold(dtype):
    """One pass fills both rings, and only the mask's has a constant border."""

    def foreground(filters, x):
        smooth = filters.median_filter(x, 3)
        return np.where(filters.binary_opening(smooth > 20), smooth, 0)

    x = np.random.default_rng(0).integers(0, 50, (100, 120)).astype(dtype)
    assert_array_equal(strict_jit(lambda x: foreground(ndi, x))(x), foreground(scipy.ndimage, x))


def source_of(function, dtype="float32"):
    (kernel,) = generated(function, sk.TensorInfo((200, 300), dtype))
    return kernel.source


def passes_in(source):
    return re.findall(r"-{16} (\w+) -{16}", source)


@pytest.mark.parametrize(
    ("function", "dtype", "names"),
    [
        (lambda x: ndi.gaussian_filter(x, 1), "float32", "gaussian_filter_y gaussian_filter_x"),
        (lambda x: ndi.median_filter(x, 3) + 1, "uint8", "input_copy median_filter"),
        (lambda x: ndi.sobel(x.astype("float32")), "uint8", "input_as_f32 sobel"),
    ],
)
def test_passes_are_named_after_their_ops(function, dtype, names):
    assert passes_in(source_of(function, dtype)) == names.split()


def test_a_pass_says_what_it_computes_from_what():
    text = " ".join(source_of(lambda x: ndi.gaussian_filter(x, 1)).split())
    assert "Computes gaussian_filter (sum along y) from input into gaussian_filter_y_ring." in text
    assert "Computes gaussian_filter (sum along x) from gaussian_filter_y_ring into output." in text


def test_values_are_named_after_their_ops_and_taps_after_their_places():
    source = source_of(lambda x: np.hypot(ndi.sobel(x, 0), ndi.sobel(x, 1)))
    names = re.findall(r"const f32v (\w+) =", source)
    assert {name.split("_")[0] for name in names} <= {"tap", "aligned", "sobel", "hypot"}
    assert {"tap_row0_left1", "sobel_row0_difference", "sobel_row0", "hypot_row0"} <= set(names)


def test_passes_with_one_formula_share_its_function():
    def functions(iterations):
        source = source_of(lambda x: ndi.binary_erosion(x, iterations=iterations), bool)
        assert len(passes_in(source)) >= iterations
        return len(re.findall(r"INLINE void \w+_vector\(", source))

    assert functions(8) == functions(4)


def test_two_loops_share_their_helper():
    first, second = image((10, 10), seed=1), image((11, 12), seed=2)
    source = source_of(lambda x: ndi.correlate(ndi.correlate(x, first), second))
    assert len(re.findall(r"INLINE void \w+_vectors\(", source)) == 2
    assert len(re.findall(r"INLINE void \w+_line\(", source)) == 1


@pytest.mark.parametrize("label", ROWS)
def test_a_pipeline_declares_nothing_that_it_does_not_use(label):
    (kernel,) = row_kernels(ROWS[label])
    code = re.sub(r"(?s)/\*.*?\*/", "", kernel.source)
    assert "unused" not in code and ("*scratch;" in code) == ("SCRATCH(" in code)
    for function in re.findall(r"(?ms)^(?:INLINE|static) [^=(]*\(.*?^}", code):
        words = Counter(re.findall(r"(?<![\w>])\w+", function))
        declared = re.findall(r"(?:\*|\*const |int |int64_t |\dv )(\w+)(?: =|,|\))", function)
        # The macros of quick_sums.h read `redoes`.
        assert {name for name in declared if words[name] < 2} <= {"redoes"}
