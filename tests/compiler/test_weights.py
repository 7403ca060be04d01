"""Weights that several ops share are folded, packed and held once."""

import tracemalloc

import numpy as np
import pytest

import sketch as sk
from sketch.cpu.emit.assembly import assemble
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.ir.contents import Contents
from sketch.tuning import scheduled_kernels
from tests.ops.support import normal, run

SQUARE = normal((288, 288)) / 17


def image(x):
    return x.reshape(1, 32, 12, 12).with_layout("NCHW")


STEPS = {
    "a product": lambda x, w: x @ w,
    "a transpose": lambda x, w: x @ w.T,
    "both ways": lambda x, w: x @ w @ w.T,
    "slices": lambda x, w: x @ w[:, 100:] @ w[100:],
    "a reshape that copies": lambda x, w: x @ w.T.reshape(144, 576)[:, ::2].T @ w[::2],
    "arithmetic": lambda x, w: x @ (w * 2),
    "float16": lambda x, w: (x.astype("float16") @ w.astype("float16")).astype("float32"),
    "a vector": lambda x, w: x + w.T @ x[0],
    "on the left": lambda x, w: (w @ x.T).T,
    "a convolution": lambda x, w: sk.Conv2d(pad=4)(image(x), w.reshape(32, 32, 9, 9)),
    "Winograd": lambda x, w: sk.Conv2d(pad=1)(image(x), w[:32].reshape(32, 32, 3, 3)),
    "transposed": lambda x, w: sk.ConvTranspose2d(pad=4)(image(x), w.reshape(32, 32, 9, 9)),
    "depthwise": lambda x, w: sk.Conv1d(pad=2, groups=288)(x.with_layout("WC"), w[:, None, :5]),
}


def held_and_peak(step, uses):
    sketch = sk.WorkloadSketch()
    x, shared = sketch.input((16, 288), "float32"), sketch.constant(SQUARE)
    for _ in range(uses):
        x = sk.tanh(step(x, shared)).reshape(16, 288)
    sketch.output(x)
    target = TARGETS["avx512"]
    tracemalloc.start()
    try:
        plan = make_plan(sketch._graph(), target)
        planned = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    kernels = scheduled_kernels(plan, target, 1)
    arrays = {id(b.value): b.value for k in kernels for b in k.buffers if b.value is not None}
    packed = sum(array.nbytes for array in arrays.values() if array.flags.owndata)
    program = assemble(kernels, target, sketch.inputs, sketch.outputs)
    return sum(constant.nbytes for constant in program.constants), packed, planned


@pytest.mark.parametrize("name", STEPS)
def test_memory_does_not_grow_with_the_uses(name):
    (held, packed, planned), many = (held_and_peak(STEPS[name], uses) for uses in (3, 9))
    assert many[:2] == (held, packed)
    assert many[2] < planned + 2 * SQUARE.nbytes


def test_weights_that_differ_in_one_element_or_in_order_stay_apart():
    other = SQUARE.copy()
    other[100, 101] += 50
    x = normal((16, 288), seed=1)

    def products(x):
        return x @ SQUARE + 2 * (x @ other) + 4 * (x @ SQUARE.T) + 8 * (x @ SQUARE)

    np.testing.assert_allclose(run(products, x), products(x), atol=1e-3)


def test_contents_are_compared_by_their_bits():
    zeros = np.zeros((100, 100))
    signed = zeros.copy()
    signed[0, 1] = -0.0
    assert Contents(SQUARE) == Contents(np.asfortranarray(SQUARE)) != Contents(SQUARE.T)
    assert Contents(zeros + np.nan) == Contents(zeros + np.nan)
    assert Contents(signed) != Contents(zeros) != Contents(zeros.view("int64"))
