"""Fusion stops where it would do more work than fuse=False. Work is counted, never timed."""

import math

import numpy as np
import pytest

import sketch as sk
from sketch.cpu.lanes import lane_pattern
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.cpu.schedule.pipeline import schedule_pipeline
from sketch.cpu.schedule.tuning import Schedule
from sketch.ir.stages import Apply, Formula, Pipeline, Stage
from tests import reference
from tests.ops.support import normal, record

SIDE = 256
SHUFFLED = np.random.default_rng(0).permutation(SIDE)
MAX5 = sk.Pool2d("max", 5, stride=1, pad=2)


def sketch_of(function, count=1, dtype="float32"):
    arrays = [(abs(normal((SIDE, SIDE), seed=i)) * 2).astype(dtype) for i in range(count)]
    return record(lambda *xs: [function(*xs)], *arrays, layout="HW"), arrays


def stages_of(function, *details, fuse=True):
    plan = make_plan(sketch_of(function, *details)[0]._graph(), TARGETS["avx512"], fuse)
    return [stage for kernel in plan.kernels for stage in as_stages(kernel)]


def as_stages(kernel):
    """A pipeline's bands stand for stages, with the terms that count here."""
    if not isinstance(kernel, Pipeline):
        return kernel.stages
    stages = [Stage(Formula((0,), tuple(kernel.loads)), (), ())]
    for each in schedule_pipeline(kernel, TARGETS["avx512"], 1, Schedule()).passes:
        for part, band in zip(each.row_pass.parts, each.bands, strict=True):
            stages.append(Stage(Formula((math.prod(part.shape) // each.rows,), band.terms), (), ()))
    return stages


def calls(stages, function):
    """On how many elements `function` is computed, not counting a window's repeats."""
    return sum(
        math.prod(formula.shape)
        for stage in stages
        for formula in (stage.prologue, stage.weights, stage.epilogue)
        for term in formula.terms
        if isinstance(term, Apply) and term.function == function
    )


def gathers(stages):
    """How many loads take their lanes one by one."""
    loads = [load.view for stage in stages for load in stage.loads]
    return sum(lane_pattern(v.runs([len(v.axes) - 1]), 16, True) == "scattered" for v in loads)


def repeated(step, times):
    def function(u):
        for _ in range(times):
            u = step(u)
        return u

    return function


def cross(p):
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]


def relax(u):
    middle = np.concatenate([u[1:-1, :1], 0.25 * cross(u), u[1:-1, -1:]], 1)
    return np.concatenate([u[:1], middle, u[-1:]])


def costly(x):
    return np.tanh(np.exp(x) * 2)


RECOMPUTED = {
    "wrapped shifts": repeated(lambda u: u + 0.1 * cross(np.pad(u, 1, "wrap")), 6),
    "shifts of a constant pad": repeated(lambda u: u + 0.1 * cross(np.pad(u, 1)), 6),
    "slices updated in turn": repeated(relax, 6),
    "transposes": repeated(lambda u: np.tanh(u + u.T * 0.5), 6),
    "gathers": repeated(lambda u: u + 2 * np.take(u, SHUFFLED, 1)[::-1], 4),
    "resizes": repeated(lambda u: sk.resize(u, (u.shape[0] + 7, u.shape[1] + 5)), 3),
    "shifts of a costly value": lambda x: cross(costly(x)),
    "a costly row": lambda x: x + costly(x[:1]),
    "a costly number": lambda x: x + costly(x[:1, :1]),
    "a costly vector in a product": lambda x: x @ costly(x[0]),
    "upsampling": lambda x: sk.resize(costly(x[::4, ::4]).with_layout("HW"), x.shape, "nearest"),
    "two reductions": lambda x: costly(x).sum(0) + costly(x).max(1),
}


@pytest.mark.parametrize("name", RECOMPUTED)
def test_nothing_is_computed_or_gathered_much_more_often_than_unfused(name):
    fused, unfused = (stages_of(RECOMPUTED[name], fuse=fuse) for fuse in (True, False))
    assert calls(fused, "tanh") <= calls(unfused, "tanh")
    assert calls(fused, "multiply") <= 3 * calls(unfused, "multiply")
    assert gathers(fused) <= gathers(unfused) + 1


def test_a_gather_is_not_pushed_down_to_every_operand():
    assert gathers(stages_of(lambda *xs: np.take(sum(xs), SHUFFLED, 1), 6)) == 1


@pytest.mark.parametrize(
    "anchor",
    [
        lambda x: sk.Conv2d(pad=2)(x, np.ones((1, 1, 5, 5), "float32")),
        sk.Pool2d("max", 9, stride=1, dilation=4),
        lambda x: sk.Pool2d("avg", 5, stride=1, mixed_precision=False)(x.astype("float16")),
        lambda x: MAX5(MAX5(x)),
    ],
    ids=["depthwise", "dilated", "ordered", "a ring"],
)
def test_a_costly_prologue_is_not_computed_for_each_tap(anchor):
    first = stages_of(lambda x: anchor(costly(x)))[0]
    assert calls([first], "tanh") == SIDE * SIDE
    assert all(axis.size == 1 for each in first.anchors for axis in each.axes)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: MAX5(x).astype("float32") * 2, "uint8"),
        (lambda x: MAX5(x > 1), "float32"),
        (lambda x: sk.Pool2d("avg", 2)(MAX5(x).astype("float32") + 1), "uint8"),
    ],
    ids=["after", "before", "in a ring"],
)
def test_a_window_over_bytes_keeps_its_lanes(function, dtype):
    plan = make_plan(sketch_of(function, 1, dtype)[0]._graph(), TARGETS["avx512"])
    (kernel,) = (k for k in plan.kernels if any("max" in op.detail for op in k.origins))
    assert {stage.lane_bits for stage in kernel.stages} == {8}


@pytest.mark.parametrize("function", [lambda x: MAX5(x).T, lambda x: MAX5(x) + x.T])
def test_a_window_leaves_transposing_to_a_pass_that_does_it_in_squares(function):
    window, _ = stages_of(function)
    assert {each.view.order for each in [*window.loads, *window.stores]} == {(0, 1)}


@pytest.mark.parametrize(
    ("channels", "dtype", "target"),
    [(3, "float16", None), (2, "uint8", None), (4, "int16", "generic")],
)
def test_a_window_stores_a_few_channels_straight_into_planes(channels, dtype, target):
    x = (abs(normal((90, 101, channels))) * 50).astype(dtype)
    run = record(lambda x: [MAX5(x).to_layout("CHW")], x, layout="HWC").compile(target=target)
    (kernel,) = run.kernels
    assert "SCATTER" not in kernel.source
    expected = reference.pool(x, "HWC", "max", 5, stride=1, pad=2).transpose(2, 0, 1)
    np.testing.assert_array_equal(run(x), expected)


def test_a_float16_maximum_keeps_its_sixteen_bit_keys():
    assert stages_of(lambda x: sk.relu(MAX5(x)), 1, "float16")[0].lane_bits == 16


def test_a_kernel_reads_few_large_arrays_at_once():
    stages = stages_of(lambda *xs: sum(xs), 40)
    assert len(stages) <= 5
    assert max(len(stage.loads) for stage in stages) <= 13


@pytest.mark.parametrize(
    "function",
    [
        lambda u: u + 0.1 * cross(np.pad(u, 1, "edge")),
        lambda x: cross(x * 2),
        lambda x: x * (x[:1] + 1),
        lambda x: sk.softmax(x * 2),
    ],
)
def test_cheap_repeats_stay_fused(function):
    assert len(make_plan(sketch_of(function)[0]._graph(), TARGETS["avx512"]).kernels) == 1


def test_a_huge_value_made_of_small_ones_is_not_stored_for_a_small_gain():
    def function(x):
        kernel = np.exp(x.reshape(-1, 1) - x.reshape(1, -1))
        return kernel.sum(0) + kernel.max(1)

    assert max(store.nbytes for stage in stages_of(function) for store in stage.stores) < 2**20


@pytest.mark.parametrize(
    "name",
    ["upsampling", *(pytest.param(name, marks=pytest.mark.slow) for name in [*RECOMPUTED][:9])],
)
def test_cuts_change_no_bit(name):
    sketch, arrays = sketch_of(RECOMPUTED[name])
    fused, unfused = (sketch.compile(fuse=fuse)(*arrays) for fuse in (True, False))
    assert fused.tobytes() == unfused.tobytes()
