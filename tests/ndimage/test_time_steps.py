"""How assignments, rolls and stacks of planes become passes, and how many turns share the cache."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sketch as sk
from sketch.control.routines import routine_of
from sketch.cpu import blocking, machine
from sketch.cpu.filters.alike import alike_parts
from sketch.cpu.schedule.pipeline import schedule_pipeline
from sketch.cpu.schedule.tuning import Schedule
from sketch.ir.stages import Pipeline
from sketch.recording import graph_of
from tests.ndimage.support import image
from tests.ndimage.test_pipelines import AVX512, generated, planned
from tests.strict import strict_jit


def sweep(start):
    u = start.copy()
    u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def walled(start):
    u = sweep(start)
    u[:, 0], u[:, -1], u[0], u[-1] = u[:, 1], u[:, -2], u[1], 0
    return u


def with_a_source(start):
    u = sweep(start)
    u[20, 30] += start[3, 4]
    return u * 0.5


def extrapolated(start):
    u = sweep(start)
    u[0] = 2 * u[1] - u[2]
    return u


def rolled(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 3 * u


def streamed(f):
    moved = np.array([np.roll(f[i], (i // 3 - 1, i % 3 - 1), (0, 1)) for i in range(9)])
    return moved - moved.sum(0) / 9


def relaxed(f):
    density = f.sum(0)
    return f + (np.array([density * k for k in range(9)]) - f) / 3


def scheduled(function, shape):
    (kernel,) = planned(function, sk.TensorInfo(shape, "float64"))
    return schedule_pipeline(kernel, AVX512, 1, Schedule())


@pytest.mark.parametrize(
    ("step", "shape", "formulas"),
    [
        (sweep, (45, 70), 2),
        (walled, (45, 70), 2),
        (with_a_source, (45, 70), 3),
        (extrapolated, (45, 70), 4),
        (rolled, (45, 70), 1),
        (streamed, (9, 45, 70), 1),
        (relaxed, (9, 45, 170), 1),
    ],
)
def test_a_step_is_one_pass_of_a_few_formulas(step, shape, formulas):
    schedule = scheduled(step, shape)
    (only,) = schedule.passes
    assert len(alike_parts(only.row_pass.parts, only.bands, schedule.frame)) == formulas
    x = image(shape, "float64")
    assert_array_equal(strict_jit(step)(x), step(x))


@pytest.mark.parametrize("step", [sweep, walled, rolled])
def test_a_step_has_one_kernel_for_any_size(step):
    small, large = (generated(step, sk.TensorInfo(x, "float64")) for x in [(45, 70), (900, 3000)])
    assert small[0].source == large[0].source


def test_a_stack_is_stored_in_place_beside_planes_that_are_only_copied():
    def step(u):
        return np.array([rolled(u), u, u.T.reshape(u.shape), 2 * rolled(u)])

    x = image((45, 70), "float64")
    assert_array_equal(strict_jit(step)(x), step(x))


def test_a_filled_edge_loads_no_mask():
    (only,) = scheduled(walled, (45, 70)).passes
    assert all(tap.dtype != bool for band in only.bands for tap in band.taps)


def test_a_dot_product_reads_the_stencils_result_and_not_a_product_of_its_own():
    def step(p):
        return (ap := rolled(p)), np.sum(p * ap)

    pipeline, _ = planned(step, sk.TensorInfo((45, 70), "float64"))
    assert isinstance(pipeline, Pipeline) and len(pipeline.results) == 1


def test_strided_assignments_are_a_few_kernels_that_gather_nothing():
    def prolonged(coarse):
        fine = np.empty((2 * len(coarse) - 1,) * 2)
        fine[::2, ::2] = coarse
        fine[1::2, ::2] = 0.5 * (coarse[:-1] + coarse[1:])
        fine[:, 1::2] = 0.5 * (fine[:, :-2:2] + fine[:, 2::2])
        return fine

    kernels = generated(prolonged, sk.TensorInfo((129, 129), "float64"))
    assert len(kernels) <= 3 and not any("GATHER" in each.source for each in kernels)
    x = image((17, 17), "float64")
    assert_array_equal(strict_jit(prolonged)(x), prolonged(x))


def test_the_passes_of_several_steps_share_the_fetching():
    prefetches = scheduled(lambda u: sweep(sweep(sweep(sweep(u)))), (900, 3000)).prefetches
    assert len({each.host for each in prefetches}) == 4 and {
        each.shares for each in prefetches
    } == {2}


def repeated(step, turns):
    def function(u):
        for _ in range(turns):
            u = step(u)
        return u

    return function


def inlined_turns(step, side, turns, runs=1):
    info, counts = sk.TensorInfo((side, side), "float64"), []

    def choose(loop, _):
        counts.append(blocking.turns_to_inline(loop, runs, AVX512))
        return 1

    routine_of(graph_of(strict_jit(repeated(step, turns)).trace_of(([info], {})).sketch), choose)
    return max(counts)


def test_turns_share_the_cache_only_where_that_pays():
    assert inlined_turns(sweep, 4096, 200) >= 8
    assert inlined_turns(sweep, 256, 10_000) == 1
    assert inlined_turns(sweep, 800, 50) == 1 < inlined_turns(sweep, 800, 50, runs=1000)
    assert inlined_turns(sweep, 1024, 20) > 16


def test_turns_whose_rings_would_hold_the_whole_array_stay_apart():
    def periodic(u):
        v = sweep(u)
        v[0], v[-1] = v[-2], v[1]
        return v

    assert inlined_turns(periodic, 4096, 1000) == 1


@pytest.mark.parametrize("step", [walled, rolled])
def test_turns_that_share_the_cache_keep_their_bits(step, monkeypatch):
    monkeypatch.setattr(machine, "SHARED_CACHE_BYTES", 0)
    monkeypatch.setattr(machine, "COMPILING_CYCLES", 0)
    monkeypatch.setattr(machine, "INLINED_TURNS", ((3,),))
    function, x = repeated(step, 41), image((150, 300), "float64")
    assert inlined_turns(step, 300, 41) == 3
    assert_array_equal(strict_jit(function, threads=2)(x), function(x))


def test_rings_are_asked_for_their_rows_from_the_top_down():
    """In any other order, a chain of them makes its first rows exponentially often."""

    def steps(u):
        for _ in range(4):
            u[1:-1, 1:-1] = u[2:, 1:-1] + u[1:-1, 2:] + u[:-2, 1:-1]
        return u

    source = sk.jit(steps).workload(np.zeros((1100, 1100))).source
    functions = re.findall(r"(?ms)^static void \w+_compute\(.*?^}", source)
    asked = [re.findall(r"_ring_row\(t, y( [-+] \d)?\)", each) for each in functions]
    assert [each[:3] for each in asked if each] == [[" - 1", "", " + 1"]] * 3


def divergence(p):
    total = p * 2
    total[1:] -= p[:-1] + 1
    total[:, 1:] -= p[:, :-1] * 3
    return total * p


def inside_only(start):
    u = start.copy()
    u[1:-1, 1:-1] = np.maximum(u[1:-1, 1:-1], 0.5)
    return u


def planes_in_part(u):
    g = np.zeros((2, *u.shape), u.dtype)
    g[0, :-1], g[1, :, :-1] = np.diff(u, axis=0), np.diff(u, axis=1)
    return np.sqrt((g * g).sum(0))


@pytest.mark.parametrize("function", [divergence, inside_only, planes_in_part])
def test_assignments_that_meet_no_shifted_slices_are_one_kernel(function):
    x = image((67, 131), "float64")
    workload = strict_jit(function).workload(x)
    assert len(workload.kernels) == 1
    assert_array_equal(workload(x), function(x))


def test_a_step_that_waits_for_its_fastest_wave_is_one_pipeline():
    def step(q):
        speed = 1 / (q + 2)
        dt, flux = 0.1 / speed.max(), speed * q
        return q - dt * (np.roll(flux, 1, 0) - np.roll(flux, -1, 1)), dt

    x = image((67, 131), "float64")
    workload = strict_jit(step).workload(x)
    reduction, pipeline = workload.kernels
    assert "max" in reduction.ops and pipeline.bytes_moved <= 3 * x.nbytes + 8
    for result, expected in zip(workload(x), step(x), strict=True):
        assert_array_equal(result, expected)
