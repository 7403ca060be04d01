"""Tensors and graphs at the extremes of size, and names that are not identifiers."""

import mmap
import pickle
import warnings

import numpy as np
import pytest

import sketch as sk
from tests.ops.support import assert_like_numpy, normal, record, run, run_all


def test_zero_dimensional():
    def compute(x, y):
        return [x + 1, x * y, x.sum(), x.max(0), x[None], x[()], x.reshape(1, 1), y[2], y @ y]

    assert_like_numpy(compute, np.array(1.5, "float32"), np.arange(3, dtype="float32"))
    assert run(sk.softmax, np.array(3, "float32")) == 1


def test_zero_size():
    def compute(x, y):
        return [
            x + y, np.exp(x).T, x.sum(0), x.sum(1), x.mean(0), x.max(1), x.T @ x, x @ y,
            np.concatenate([x, y[None]]), np.pad(x, 1), y[2:2], x.astype("int32").sum(), x.any(),
        ]  # fmt: skip

    with warnings.catch_warnings(action="ignore"):
        assert_like_numpy(compute, np.zeros((0, 3), "float32"), normal(3))


def test_empty_batch_and_channels():
    def spatial(x):
        weights, bias = np.ones((2, x.shape[1], 3, 3), "float32"), np.array([1, 2], "float32")
        return [sk.Pool2d("avg", 2)(x), sk.Conv2d()(x, weights, bias), sk.softmax(x, 1)]

    results = run_all(spatial, np.zeros((0, 3, 4, 4), "float32"), layout="NCHW")
    assert [each.shape for each in results] == [(0, 3, 2, 2), (0, 2, 2, 2), (0, 3, 4, 4)]
    pooled, convolved, _ = run_all(spatial, np.zeros((1, 0, 3, 3), "float32"), layout="NCHW")
    assert pooled.shape == (1, 0, 1, 1) and convolved.ravel().tolist() == [1, 2]


def test_outputs_that_compute_nothing():
    x = normal(5)
    sketch = record(lambda x, unused: [x, x, x.astype("float32")], x, x)
    sketch.output(sketch.constant([1, 2]))
    *copies, constant = sketch.compile()(x, x)
    assert all(np.array_equal(each, x) and not np.shares_memory(each, x) for each in copies)
    assert constant.tolist() == [1, 2]


def test_highest_rank():
    x = normal((2, 1, 2, 1) * 4)
    assert_like_numpy(lambda x: [x.T + x, x.max((0, 6, 14)), (x > 0) @ (x > 0).mT], x)


@pytest.mark.slow
def test_chain_of_5000_ops():
    def chain(x):
        for step in range(2500):
            x = x * 3 + step
        return [x]

    x = np.arange(37, dtype="int32")
    workload = pickle.loads(pickle.dumps(record(chain, x))).compile()
    np.testing.assert_array_equal(workload(x), chain(x)[0])


@pytest.mark.slow
def test_past_two_to_the_31_elements():
    rows, columns = 2**15 + 2, 2**16
    # Pages that are only read stay shared, so this takes next to no memory.
    pages = mmap.mmap(-1, rows * columns, flags=mmap.MAP_PRIVATE)
    x = np.frombuffer(pages, "uint8").reshape(rows, columns)
    x[-1, -1], x[-2, 0], x[0, 5] = 200, 100, 50

    def shrink(x):
        return [sk.Pool2d("max", (2, 256))(x + 1), x.sum(), x.reshape(-1)[-3:], x[::-1, -1]]

    pooled, total, tail, column = run_all(shrink, x, layout="HW")
    assert (pooled[-1, -1], pooled[-1, 0], pooled[0, 0]) == (201, 101, 51)
    assert (pooled != 1).sum() == 3
    assert (total, tail.tolist(), column[0]) == (350, [0, 0, 200], 200)

    last = np.arange(columns).astype("uint8")
    wide = run(lambda a, b: a + b, np.ones((rows, 1), "uint8"), last)
    assert np.array_equal(wide[-1], last + 1) and np.array_equal(wide[0], last + 1)


NAMES = ["*/ #error no /*", 'a"b\\', "line\n#error no", "??/", "%s%n", "{{ 1 // 0 }}", "../../x",
         "<script>", "int", "", " ", "nul\0", "données 画像", "\udc80", "x" * 10_000]  # fmt: skip


def test_names_stay_text():
    sketch = sk.WorkloadSketch()
    for name in NAMES:
        sketch.output(sketch.input(3, "int32", name=name) * 2, name)
    workload = sketch.compile()
    results = workload({name: np.full(3, n, "int32") for n, name in enumerate(NAMES)})
    assert {name: each[0] for name, each in results.items()} == {
        name: 2 * n for n, name in enumerate(NAMES)
    }
    assert not any(line.lstrip().startswith("#error") for line in workload.source.splitlines())
    assert "multiply" in workload.explain()
