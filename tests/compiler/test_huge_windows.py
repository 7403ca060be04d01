"""Windows and convolutions far larger than their input cost only their real work."""

import math

import numpy as np
import pytest

from sketch.cpu.algorithms import real_depth
from sketch.cpu.emit.kernel import generate_kernel
from sketch.cpu.machine import TARGETS
from sketch.cpu.schedule.geometry import spatial_axes
from sketch.cpu.schedule.tiled import tiled_axes
from sketch.cpu.schedule.tuning import Schedule
from tests.compiler.cases import Case, adaptive, conv, pool
from tests.compiler.test_fusion import plan
from tests.compiler.test_kernels import assert_right

N = 20_000
SAME = {"stride": 1, "pad": "same"}

POOLS = {
    "far wider than a signal": ((N,), "W", pool("max", 400 * N, 1, **SAME)),
    "wider than three channels": ((N, 3), "WC", pool("l2", 9 * N, 1, **SAME)),
    "dilated, many channels": ((N, 16), "WC", pool("avg", N // 2, 1, dilation=2, **SAME)),
    "three taps far apart": ((N, 16), "WC", pool("min", 3, 1, dilation=N // 4, **SAME)),
    "dilated down the rows": ((N, 8), "HW", pool("max", (N // 2, 1), dilation=(3, 1), **SAME)),
    "a long stride": ((9, N), "CW", pool("max", 500 * N, 1, stride=N // 2, pad=500 * N)),
    "mostly padding": ((9, 1000), "CW", pool("sum", 4000, 1, stride=4000, pad=2**24)),
    "a volume": ((60, 60, 60), "DHW", pool("avg", 255, 3, dilation=(1, 2, 3), **SAME)),
    "one axis grows": ((1, N), "HW", pool("max", (99, N // 2), stride=(1, N // 4), pad=(N, 0))),
    "adaptive, one axis grows": ((1, N), "HW", adaptive("avg", (N, 3))),
}


def steps_of(stage):
    """The positions that a tiled stage visits in a plane, at most."""
    steps = 1
    for axis in tiled_axes(stage, 16)[0]:
        g = axis.geometry
        taps = min(g.outputs * g.window.size, g.inputs * -(-g.window.size // g.window.stride))
        tiles = -(-g.outputs // axis.tile)
        steps *= tiles * (axis.held + axis.tile) + taps * (axis.method == "direct")
    return steps


@pytest.mark.parametrize("name", POOLS)
def test_pools_take_linear_time_and_memory(name):
    shape, layout, (op, _) = POOLS[name]
    kernels = plan(op, shape, layout=layout).kernels
    result = kernels[-1].stages[-1].shape
    planes = shape[layout.index("C")] if "C" in layout else 1
    positions = (math.prod(shape) + math.prod(result)) // planes
    for kernel in kernels:
        (stage,) = kernel.stages
        assert stage.algorithm != "tiled" or steps_of(stage) < 20 * positions
        code = generate_kernel(kernel, TARGETS["avx512"], 1, Schedule()).code
        assert code.scratch_bytes < 200 * positions * planes


CONVOLUTIONS = {
    "far wider than a signal": ((1, 100), "CW", conv(1, 1, 10**5, pad="same"), 100 * 100),
    "far wider than an image": ((2, 9, 9), "CHW", conv(3, 2, 301, 301, pad="same"), 6 * 9**4),
    "a full correlation": ((1, 10), "CW", conv(1, 1, N, pad=N - 1), 10 * N),
    "transposed": ((1, 3, 3), "CHW", conv(1, 1, 200, 200, transposed=True), 9 * 200 * 200),
    "cropped": ((2, 9), "CW", conv(2, 2, N, transposed=True, pad=N // 2), 4 * 9 * 8),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_multiply_little_padding(name):
    shape, layout, (op, _), real = CONVOLUTIONS[name]
    ((stage,),) = (kernel.stages for kernel in plan(op, shape, layout=layout).kernels)
    done = real_depth(stage) * math.prod(stage.shape)
    assert (done if stage.algorithm == "sparse" else stage.multiply_adds) <= 5 * real
    assert stage.algorithm == "sparse" or all(a.window.size < 300 for a in spatial_axes(stage))


SPARSE, SCAN, COMBS = "skipping the padding", "n = PITCH_X", "period = 3"
SMALL = {
    "a scan along the row": Case((9, 3), "WC", (pool("avg", 151, 1, **SAME),), SCAN),
    "combs along the row": Case(
        (2, 30), "CW", (pool("max", 201, 1, stride=2, dilation=6, pad=600),), COMBS, "uint8"
    ),
    "combs of rows and pixels": Case(
        (1, 45, 50, 20), "NHWC", (pool("avg", 27, stride=(1, 2), dilation=3, pad=40),), COMBS
    ),
    "axes in turn": Case((2, 1, 300), "CHW", (adaptive("avg", (200, 7)),), "one axis at a time"),
    "idle taps": Case((4, 9), "CW", (conv(3, 4, 300, stride=2, dilation=2, pad="same"),), "tiles"),
    "idle taps, transposed": Case(
        (1, 2, 3),
        "NWC",
        (conv(3, 2, 301, transposed=True, stride=2, dilation=3, pad=440),),
        "tiles",
    ),
    "a full correlation": Case((2, 4, 3), "NCW", (conv(34, 2, 900, groups=2, pad=899),), SPARSE),
    "few pixels, transposed": Case(
        (1, 1, 2, 3),
        "NHWC",
        (conv(3, 5, 41, 60, transposed=True, stride=(1, 2), dilation=(2, 3)),),
        SPARSE,
    ),
    "many phases": Case((2, 3), "CW", (conv(2, 3, 4, transposed=True, stride=3000),), SPARSE),
}


@pytest.mark.parametrize("name", SMALL)
def test_matches_numpy(name):
    workload = SMALL[name].sketch().compile()
    assert SMALL[name].method in " ".join((workload.explain() + workload.source).split())
    assert_right(SMALL[name], workload)


def test_a_nan_reaches_only_its_own_results_where_padding_is_skipped():
    case = SMALL["a full correlation"]
    x, ((_, reference),) = case.input(), case.steps
    x[0, 0, 0], x[1, 3, 2] = np.nan, np.inf
    np.testing.assert_allclose(case.sketch().compile()(x), reference(x, "NCW"), atol=1e-5)
