"""How many kernels a graph becomes, and why. Nothing here needs the C compiler."""

import numpy as np
import pytest

import sketch as sk
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan

MAX3 = sk.Pool2d("max", 3, stride=1, pad=1)
MIN3 = sk.Pool2d("min", 3, stride=1, pad=1)
AVG3 = sk.Pool2d("avg", 3, stride=1, pad=1)
AVG7 = sk.Pool2d("avg", 7, stride=1)
HALVE = sk.Pool2d("max", 2)
GLOBAL = sk.Pool2d("avg", "global")


def ones(*shape):
    return np.ones(shape, "float32")


def conv(x, outputs=16, size=3):
    return sk.Conv2d(pad=size // 2)(x, ones(outputs, x.shape[1], size, size), ones(outputs))


def plan(function, shape=(2, 16, 24, 24), dtype="float32", layout="NCHW", fuse=True):
    sketch = sk.WorkloadSketch()
    results = function(sketch.input(shape, dtype, layout))
    for result in results if isinstance(results, tuple) else (results,):
        sketch.output(result)
    return make_plan(sketch._graph(), TARGETS["avx512"], fuse)


def normalise(x):
    centred = x - sk.mean(x, axis=-1, keepdims=True)
    return centred / sk.sqrt(sk.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)


def chain(x, length):
    for _ in range(length):
        x = x * 1.5 + 1
    return x


ONE_KERNEL = {
    "elementwise alone": lambda x: sk.tanh(x * 2) * sk.sigmoid(x) + x,
    "before and after": lambda x: sk.minimum(HALVE(sk.relu(x * ones(16, 1, 1))) * 0.5, 6),
    "a long prologue": lambda x: HALVE(chain(x, 100)),
    "both long": lambda x: chain(HALVE(chain(x, 100)), 100),
    "an operand of higher rank": lambda x: sk.relu(HALVE(x) * ones(1, 1, 16, 1, 1)),
    "a long epilogue": lambda x: chain(HALVE(x), 100),
    "the pool's own input": lambda x: sk.where(MAX3(x) == x, sk.sigmoid(x), 0),
    "siblings": lambda x: AVG7(x * x) - AVG7(x) ** 2,
    "siblings of two kinds": lambda x: MAX3(x) - MIN3(x),
    "several outputs": lambda x: (MAX3(x), MAX3(x) > 0, sk.exp(MAX3(x))),
    "several elementwise outputs": lambda x: (x + 1, x > 0),
    "opening": lambda x: MAX3(MIN3(x)),
    "a pyramid level": lambda x: HALVE(AVG3(x)),
    "a global pool": lambda x: GLOBAL(x * x * x) ** (1 / 3),
    "an adaptive pool": lambda x: sk.relu(sk.AdaptivePool2d("avg", output_size=5)(abs(x))),
    "convolution, activation and pool": lambda x: HALVE(sk.relu(conv(sk.tanh(x)))),
    "convolution and a global pool": lambda x: GLOBAL(sk.relu(conv(x))),
    "a residual": lambda x: sk.relu(conv(x) + x),
    "softmax": lambda x: sk.softmax(x * 2) + 1,
    "layer norm": normalise,
    "a reshape between": lambda x: sk.relu(HALVE(x).reshape(2, -1) + 1),
    "a transpose after": lambda x: sk.relu(HALVE(x).to_layout("NHWC")),
    "a slice and a pad before": lambda x: HALVE(sk.pad(x[:, :4], 1)),
    "resize": lambda x: sk.resize(sk.relu(x), (31, 40)) * 2,
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_is_one_kernel(name):
    assert len(plan(ONE_KERNEL[name]).kernels) == 1


def test_a_kernel_lists_its_ops_in_order():
    (kernel,) = plan(lambda x: sk.minimum(HALVE(sk.relu(x)) * 0.5 + 1, 6)).kernels
    assert kernel.ops == ("relu", "Pool2d", "multiply", "add", "minimum")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_unfused_is_a_kernel_for_each_op(dtype):
    kernels = plan(lambda x: sk.softmax(AVG3(sk.gelu(x)) * 2), dtype=dtype, fuse=False).kernels
    assert [kernel.ops for kernel in kernels] == [
        ("gelu",),
        ("Pool2d",),
        ("multiply",),
        ("softmax",),
    ]
    assert {kernel.reason for kernel in kernels} == {"fuse=False"}


def test_unfused_index_maps_are_kernels_too():
    def graph(x):
        return sk.concatenate([sk.relu(x).transpose(0, 1, 3, 2)[1:]] * 2)

    ops = [kernel.ops for kernel in plan(graph, fuse=False).kernels]
    assert ops == [("relu",), ("transpose",), ("slice",), ("concatenate",)]


def test_unfused_ops_that_drop_an_axis_are_one_kernel():
    kernels = plan(lambda x: (x.sum(axis=1) + 1).max(axis=0) @ ones(24, 20), fuse=False).kernels
    assert [kernel.ops for kernel in kernels] == [("sum",), ("add",), ("max",), ("matmul",)]


def test_repeated_and_dead_ops_go():
    def graph(x):
        sk.tanh(MIN3(x))
        return sk.exp(x) + sk.exp(x)

    (kernel,) = plan(graph).kernels
    assert kernel.ops == ("exp", "add")


def test_constants_are_folded():
    sketch = sk.WorkloadSketch()
    scale = 1 / sk.sqrt(sketch.constant(np.arange(1, 5, dtype="float32")) + 1)
    sketch.output(sketch.input((3, 4), "float32") * scale)
    (kernel,) = make_plan(sketch._graph(), TARGETS["avx512"]).kernels
    assert kernel.ops == ("multiply",)


def test_a_concatenation_is_written_in_place():
    kernels = plan(lambda x: conv(sk.concatenate([sk.relu(conv(x)), MAX3(x)], axis=1))).kernels
    assert [kernel.ops for kernel in kernels] == [
        ("Conv2d", "relu", "concatenate"),
        ("Pool2d", "concatenate"),
        ("Conv2d",),
    ]
    assert "concatenation" in kernels[0].reason


def test_convolutions_hand_on_channels_last_and_convert_at_the_edge():
    first, second = (kernel.stages[0] for kernel in plan(lambda x: conv(conv(x))).kernels)
    assert first.stores[0].view.order == (0, 2, 3, 1)
    assert second.stores[0].view.order == (0, 1, 2, 3)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: (MIN3(x), HALVE(MIN3(x))), "is an output"),
        (lambda x: conv(conv(x)), "Conv2d cannot take its rows as they are made"),
        (lambda x: HALVE(MAX3(x)) + sk.Pool2d("min", 3, stride=2, pad=1)(MAX3(x)), "in 2 sep"),
        (lambda x: HALVE(x)[..., ::-1] + 1, "other positions"),
        (lambda x: chain(x, 200), "longer than"),
        (lambda x: (HALVE(abs(x) ** 1.7), AVG7(abs(x) ** 1.7)), "more to compute again"),
    ],
)
def test_a_split_keeps_its_reason(function, words):
    kernels = plan(function).kernels
    assert len(kernels) > 1
    assert words in kernels[0].reason


def test_rows_too_long_for_a_ring_are_written_whole():
    kernels = plan(lambda x: MAX3(MIN3(x)), shape=(8, 400_000), layout="HW").kernels
    assert len(kernels) == 2
    assert "would not fit" in kernels[0].reason


def test_only_a_costly_prologue_gets_a_line_buffer():
    (cheap,), (costly,) = (plan(lambda x, f=f: AVG7(f(x))).kernels for f in (sk.relu, sk.exp))
    assert len(cheap.stages) == 1
    assert [stage.stores[0].buffer.space for stage in costly.stages] == ["local", "output"]


def test_bytes_moved_are_counted_against_unfused():
    planned = plan(lambda x: HALVE(sk.relu(x)) + 1)
    (kernel,), whole = planned.kernels, 2 * 16 * 24 * 24 * 4
    assert kernel.bytes_moved == whole + whole // 4
    assert planned.bytes_unfused(kernel) == 3 * whole + 3 * whole // 4
